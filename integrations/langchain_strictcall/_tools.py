"""LangChain's tools to ours."""

from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from strictcall.messages import Tool
from strictcall.openai.tools import make_tool, parse_tool


def to_tool(tool: Any) -> Tool:
    if not isinstance(tool, BaseTool):
        return parse_tool(tool)
    if tool.args_schema is None:
        return parse_tool(convert_to_openai_tool(tool))
    # LangChain's own converter would reduce a recursive schema to {}.
    return make_tool(tool.name, tool.description, tool.tool_call_schema)
