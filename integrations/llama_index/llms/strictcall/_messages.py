"""LlamaIndex's messages and tools to ours."""

import base64
import mimetypes
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    CitableBlock,
    CitationBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.tools import BaseTool, FunctionTool
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from strictcall import InvalidRequestError
from strictcall.errors import warn
from strictcall.tools import BoundTool, Conversions, Tool, make_tool, parse_tool, result_tool

Json = dict[str, Any]

# What a DocumentBlock is called when its user gave no title.
_UNTITLED = "input_document"


def to_openai(message: ChatMessage) -> Json:
    role = "assistant" if message.role in ("chatbot", "model") else message.role.value
    content: list[Json] = []
    calls: list[Json] = []
    reasoning = ""
    for block in message.blocks:
        if isinstance(block, ThinkingBlock):
            reasoning += block.content or ""
        elif isinstance(block, ToolCallBlock):
            arguments = to_jsonable_python(block.tool_kwargs, fallback=str)
            function = {"name": block.tool_name, "arguments": arguments}
            calls.append({"id": block.tool_call_id, "function": function})
        elif block.block_type != "cache":  # The prefix cache needs no marks.
            content += _parts(block, role)
    extra = message.additional_kwargs
    # Histories from older releases hold only the OpenAI client's objects.
    older = [
        it.model_dump() if isinstance(it, BaseModel) else it for it in extra.get("tool_calls") or ()
    ]
    return {
        "role": role,
        "content": content,
        "reasoning_content": reasoning,
        "tool_calls": calls or older,
        **{name: extra.get(name) for name in ("tool_call_id", "name", "function_call", "refusal")},
    }


def is_plain(message: ChatMessage) -> bool:
    """Whether the message's `.content` leaves out nothing that was given to be read."""
    return all(it.block_type in ("cache", "text", "thinking", "tool_call") for it in message.blocks)


def _parts(block: Any, role: str) -> list[Json]:
    if isinstance(block, TextBlock):
        return [{"type": "text", "text": block.text}]
    if isinstance(block, CitableBlock | CitationBlock):
        inner = block.content if isinstance(block, CitableBlock) else [block.cited_content]
        heading = {"type": "citable", "title": block.title, "source": block.source}
        return [heading, *(part for it in inner for part in _parts(it, role))]
    if not isinstance(block, ImageBlock | DocumentBlock):
        return [{"type": block.block_type}]
    try:
        return [_image(block) if isinstance(block, ImageBlock) else _document(block)]
    except (OSError, ValueError) as error:
        problem = f"A block of type {block.block_type!r} cannot be read: {error}"
        if role in ("system", "user"):
            raise InvalidRequestError(problem) from error
        warn(f"{problem}. A note stands for it.")
        return [{"type": "text", "text": f"[{block.block_type} not shown]"}]


# A block that has only a URL is passed on unresolved, since resolving it would fetch it.


def _image(block: ImageBlock) -> Json:
    if block.url and not (block.image or block.path):
        return {"type": "image", "url": str(block.url)}
    return {"type": "image", "base64": base64.b64encode(block.resolve_image().read()).decode()}


def _document(block: DocumentBlock) -> Json:
    part = {"type": "file", "title": None if block.title == _UNTITLED else block.title}
    if block.url and not (block.data or block.path):
        return part | {"url": block.url}
    data = base64.b64encode(block.resolve_document().read()).decode()
    # LlamaIndex knows a type only by a binary file's signature.
    kind = block.document_mimetype or mimetypes.guess_type(block.path or "")[0] or "text/plain"
    if kind.startswith("image/"):
        return {"type": "image", "base64": data}
    return part | {"mime_type": kind, "base64": data}


def to_tool(tool: Any) -> Tool:
    if isinstance(tool, BoundTool):
        return tool.converted(to_tool)
    if not isinstance(tool, BaseTool):
        return parse_tool(tool)
    about = tool.metadata
    return _tools.get(tool, about.name, about.description, about.fn_schema)


def _base_tool(tool: BaseTool) -> Tool:
    about = tool.metadata
    if output := output_class(tool):
        # Where the class has no docstring, the tool's description is a helper's signature.
        return result_tool(about.name, None, output)
    schema = about.fn_schema or about.get_parameters_dict()
    # AgentWorkflow's own tool is how one agent passes the task to another.
    return make_tool(about.name, _description(tool), schema, pinned=about.name == "handoff")


_tools = Conversions(_base_tool)


def output_class(tool: Any) -> type[BaseModel] | None:
    """The class of a pydantic program's tool, which carries a result and runs nothing."""
    if not isinstance(tool, FunctionTool):
        return None
    made_by = getattr(tool.real_fn, "__qualname__", "").partition(".")[0]
    return tool.metadata.fn_schema if made_by == "get_function_tool" else None


def output_classes(tools: Any) -> dict[str, type[BaseModel]]:
    """By tool name."""
    if not isinstance(tools, Sequence):
        return {}
    sources = (tool.source if isinstance(tool, BoundTool) else tool for tool in tools)
    return {tool.metadata.name: kind for tool in sources if (kind := output_class(tool))}


def _description(tool: BaseTool) -> str:
    """Without the Python signature that LlamaIndex puts first, which repeats the schema."""
    first, _, rest = tool.metadata.description.partition("\n")
    is_signature = first.startswith(f"{tool.metadata.name}(") and rest.strip()
    return rest.strip() if is_signature else tool.metadata.description
