"""All that the LangChain and LlamaIndex classes use beyond the public names. It is not public."""

from strictcall import exact_json
from strictcall.chat.render.schema_text import describe_fields
from strictcall.compat.arguments import request_fields, split
from strictcall.compat.client import PromptInput, encoder_loading, prepared, source_and_path
from strictcall.compat.described import Conversions, Described, converted_together, described_tool
from strictcall.compat.foreign import Arguments
from strictcall.compat.keys import ranker_key
from strictcall.compat.notes import notes_of, warn_again
from strictcall.compat.partial import PartialJson
from strictcall.compat.wrapper import Embedder, Identified, Wrapper, Writing, twin
from strictcall.errors import warn, warn_without_effect
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Delivery,
    Event,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
    ToolCall,
)
from strictcall.options.sources import source_texts
from strictcall.outputs.types import Output, as_output
from strictcall.schema import known_quotes, schema_of, with_quotes
from strictcall.schema.quote import finding
from strictcall.schema.wrappers import bare_schema
from strictcall.tools import Tool, make_tool, parse_tool, parse_tools, result_tool
from strictcall.turn.batch import areplies, replies
from strictcall.turn.turn import Turn
from strictcall.turn.waiting import on_thread
from strictcall.wire.openai_chat.constraints import parse_response_format
from strictcall.wire.openai_chat.response import call_dict, logprobs_dict, usage_dict
from strictcall.wire.openai_chat.tool_choice import parse_tool_choice

__all__ = [
    "Arguments",
    "ArgumentsDelta",
    "CallEnd",
    "CallStart",
    "Conversions",
    "Delivery",
    "Described",
    "Embedder",
    "Event",
    "Identified",
    "Output",
    "PartialJson",
    "PromptInput",
    "ReasoningDelta",
    "Reply",
    "Request",
    "TextDelta",
    "Tool",
    "ToolCall",
    "Turn",
    "Wrapper",
    "Writing",
    "areplies",
    "as_output",
    "bare_schema",
    "call_dict",
    "converted_together",
    "describe_fields",
    "described_tool",
    "encoder_loading",
    "exact_json",
    "finding",
    "known_quotes",
    "logprobs_dict",
    "make_tool",
    "notes_of",
    "on_thread",
    "parse_response_format",
    "parse_tool",
    "parse_tool_choice",
    "parse_tools",
    "prepared",
    "ranker_key",
    "replies",
    "request_fields",
    "result_tool",
    "schema_of",
    "source_and_path",
    "source_texts",
    "split",
    "twin",
    "usage_dict",
    "warn",
    "warn_again",
    "warn_without_effect",
    "with_quotes",
]
