"""Valid bodies that between them use every part of the APIs, for `fuzz_bodies` to damage."""

SCHEMA = {
    "type": "object",
    "description": "An order.",
    "properties": {
        "a": {"type": "number", "maximum": 2.5, "description": "A sum.", "default": 1},
        "b": {"type": "array", "items": {"enum": ["f", 1]}},
    },
    "required": ["a"],
}
FUNCTION = {"name": "f", "description": "Orders.", "parameters": SCHEMA}
FORMAT = {"type": "json_schema", "name": "order", "schema": SCHEMA}
ARGUMENTS = '{"a": 1.5, "b": ["f"]}'
TEXT = {"type": "text", "text": "Hi"}
FILE = {"type": "input_file", "filename": "a", "file_data": "data:text/plain;base64,YQ=="}
PLAIN_FILE = {"type": "file", "file": {"file_data": "data:text/csv;charset=latin1,caf%E9"}}
PASSAGE = {"type": "document", "title": "a", "source": {"type": "content", "content": [TEXT]}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,YQ=="}}
RESULT = [TEXT, FILE, IMAGE, {"type": "json", "json": {"a": 1.5}}, {"type": "a"}, 7]
HELLO = [{"role": "user", "content": "Hi"}]
OPTIONS = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 3,
    "seed": 1,
    "timeout": 600,
    "stop": ["x"],
    "logit_bias": {"5": 1.5},
    "user": "a",
    "cache_salt": "a",
    "metadata": {"user_id": "a"},
    "locale": "de-DE",
    "timezone": "Europe/Berlin",
    "on_conflict": "warn",
    "model": "m",
    "sources": ["It opens at nine."],
    "chat_template_kwargs": {"enable_thinking": True},
}

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": ARGUMENTS}}
HOLE = {"name": "a", "grammar": {"type": "regex", "value": "a+"}, "stop": ["b"]}
CHAT = [
    {
        "messages": [
            {"role": "developer", "content": [TEXT]},
            {"role": "user", "name": "a", "content": [TEXT, PLAIN_FILE]},
            {"role": "assistant", "reasoning": "Hm.", "refusal": "No.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": RESULT},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "required", "tools": [{"function": {"name": "f"}}]},
        },
    },
    {"messages": HELLO, **OPTIONS, "n": 2, "logprobs": True, "top_logprobs": 2},
    {
        "messages": [*HELLO, {"role": "assistant", "content": "{"}],
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "continue_final_message": True,
        "stream_options": {"include_usage": True},
        "prediction": {"type": "content", "content": "a"},
    },
    {"messages": HELLO, "grammar": {"type": "segments", "value": ["x", HOLE]}, "verbosity": "low"},
    {"messages": HELLO, "structured_outputs": {"choice": ["f"]}, "prefill": "f"},
    {"messages": HELLO, "grammar": 'root ::= "a"+', "allowed_token_ids": [100], "raw_text": True},
    {"messages": HELLO, "functions": [FUNCTION], "function_call": "auto", "max_tools": 1},
]

GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /a+/"}
CUSTOM = {"type": "custom", "name": "g", "description": "Runs.", "format": GRAMMAR}
TOOL = FUNCTION | {"type": "function", "allowed_callers": ["direct"], "defer_loading": True}
NAMESPACE = {"type": "namespace", "name": "n", "description": "Shop.", "tools": [TOOL, CUSTOM]}
RESPONSES = [
    {
        "instructions": "Be kind.",
        "input": [
            {"type": "additional_tools", "tools": [NAMESPACE]},
            {"role": "user", "content": [TEXT, FILE]},
            {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "x"},
            {"type": "reasoning", "encrypted_content": "strictcall1:YQ=="},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
            {"type": "function_call", "call_id": "1", "namespace": "n", **CALL["function"]},
            {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "a"},
            {"type": "function_call_output", "call_id": "1", "output": RESULT},
            {"type": "web_search_call", "action": {"query": "a"}},
        ],
        "tool_choice": {"type": "custom", "name": "g", "namespace": "n"},
    },
    {
        "input": HELLO,
        "tools": [TOOL, NAMESPACE, {"type": "web_search"}],
        "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [TOOL]},
    },
    {
        "input": "Hi",
        "text": {"format": FORMAT, "verbosity": "low"},
        "reasoning": {"effort": "low", "summary": "auto", "context": "current_turn"},
        "include": ["message.output_text.logprobs", "reasoning.encrypted_content"],
        "store": True,
    },
    {"input": "Hi", **OPTIONS, "prompt_cache_options": {"prewarm": True}, "client_metadata": {}},
    {"input": [{"type": "item_reference", "id": "msg_1_0"}], "previous_response_id": "resp_1"},
]

OWN_TOOL = {"name": "f", "description": "Orders.", "input_schema": SCHEMA}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1.5, "b": ["f"]}}
FOUND = {"type": "tool_reference", "tool_name": "g"}
ADDED = {"type": "tool_addition", "tool": {"definition": OWN_TOOL | {"name": "h"}}}
MESSAGES = [
    {
        "system": [{"type": "text", "text": "x-anthropic-billing-header: a=1;"}, TEXT],
        "messages": [
            {"role": "user", "content": [PASSAGE]},
            {"role": "system", "content": [TEXT, ADDED], "clear_at": "never"},
            {"role": "assistant", "content": [{"type": "thinking", "signature": "x"}, USE]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "1", "content": [FOUND, *RESULT]},
                    {"type": "tool_result", "content": "No.", "is_error": True},
                ],
            },
        ],
        "tools": [OWN_TOOL, {"name": "g", "defer_loading": True}, {"type": "bash_20250124"}],
        "thinking": {"type": "between_tools"},
    },
    {
        "messages": HELLO,
        "tools": [OWN_TOOL | {"input_examples": [{"a": 1.5}], "eager_input_streaming": True}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    },
    {
        "messages": HELLO,
        "system": "Be kind.",
        "output_config": {"format": FORMAT, "effort": "low"},
        "thinking": {"type": "enabled", "budget_tokens": 3, "display": "omitted"},
        "stop_sequences": ["x"],
        "server_timeout_minutes": 15,
    },
    {"messages": HELLO, **OPTIONS, "max_tokens": 0},
]

SCOPE = {"timeout": 600, "user": "a", "cache_salt": "a", "model": "m"}
PREDICATE = {"type": "predicate", "instructions": "Late?"}
CHOICES = [{"value": "f", "description": "Orders."}, {"value": True}]
LEVELS = [{"label": "low", "description": "Calm."}, {"label": "high"}]
PARTS = [{"type": "input_text", "text": "Hi"}, {"type": "input_json", "data": {"a": 1.5}}]
DECISIONS = [
    {
        "input": [
            {"role": "user", "content": PARTS},
            {"type": "function_call", "call_id": "1", "namespace": "n", **CALL["function"]},
            {"type": "function_call_output", "call_id": "1", "output": "a"},
        ],
        "questions": [PREDICATE | {"instructions": PARTS}],
        **SCOPE,
    },
    {
        "input": "Hi",
        "questions": [
            {"type": "choice", "name": "a", "instructions": "Which?", "choices": CHOICES},
            {"type": "score", "name": "b", "instructions": "How?", "levels": LEVELS},
        ],
        "examples": [{"input": HELLO, "answer": {"a": True, "b": "low"}}],
        "prompt_cache_key": "a",
    },
]

NOUL = {"type": "noul", "instructions": "Late?", "criteria": {"true": "Overdue.", "false": None}}
SYSTEM_ONE = [
    {"state": {"messages": HELLO, "a": 1.5}, "questions": {"f": NOUL}, "images": [], **SCOPE},
    {
        "state": "Hi",
        "questions": {
            "a": {"type": "choice", "instructions": {"a": 1}, "criteria": {"f": None, "g": [1]}},
            "b": {"type": "score", "instructions": "How?", "criteria": ["low", {"a": 1.5}]},
        },
        "examples": [["a", {"a": "f", "b": 1}], {"input": {"a": 1}, "answer": {"b": "low"}}],
    },
]

DECIDING = {"decisions": DECISIONS, "systemone": SYSTEM_ONE}
SEEDS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, **DECIDING}
