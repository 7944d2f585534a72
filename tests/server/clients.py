"""The shape of what Codex CLI 0.177 and Claude Code 2.1 send, with our own words in it."""

import json

from tests.server.replies import QUESTION

RULES = "Count the stock, and say what you found. " * 20
COMMAND = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
NOTHING = {"type": "object", "properties": {}}
SCRIPT_GRAMMAR = "start: CALL\nCALL: /run\\([^)]*\\)/\n"


def function(name, parameters=NOTHING):
    described = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "strict": False, **described}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": [*tools]}


def _item(role, *texts):
    content = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "id": f"msg_{role}", "role": role, "content": content}


def codex(question=QUESTION, session="01a2"):
    """With a model name that it does not know."""
    return {
        "model": "granite",
        "stream": True,
        "input": [
            _item("developer", RULES),
            _item("developer", "No skills.", "You may read files."),
            _item("user", "The folder is /shop."),
            _item("user", question),
        ],
        "tools": [
            function("exec_command", COMMAND),
            namespace("message_user", function("request_user_input")),
            namespace("agents", function("spawn_agent"), function("wait_agent")),
            namespace("goals", function("get_goal")),
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": session,
        "client_metadata": {"session_id": session, "turn_id": f"{session}-1"},
    }


def codex_default():
    """With its default model, the tools come as an item, and commands run from a script."""
    body = codex()
    del body["tools"]
    grammar = {"type": "grammar", "syntax": "lark", "definition": SCRIPT_GRAMMAR}
    script = {"type": "custom", "name": "exec", "description": "Runs a script.", "format": grammar}
    tools = [
        namespace("functions", script, function("wait")),
        namespace("clock", function("sleep")),
    ]
    item = {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": tools}
    return body | {
        "input": [item, *body["input"]],
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low", "context": "all_turns"},
        "text": {"verbosity": "low"},
    }


def _text(text, **more):
    return {"type": "text", "text": text, **more}


def claude_code(question=QUESTION, run="1a2b3", device="d1"):
    cached = {"cache_control": {"type": "ephemeral"}}
    ids = {"device_id": device, "account_uuid": "", "session_id": run, "cc_entrypoint": "sdk-cli"}
    return {
        "model": "granite",
        "system": [
            _text(f"x-anthropic-billing-header: cc_version=2.1.358.{run}; cch={run};"),
            _text("You are a clerk.", **cached),
            _text(RULES, **cached),
        ],
        "messages": [
            {"role": "user", "content": [_text("Sign no commit."), _text(question)]},
            {"role": "system", "content": [_text("The folder is /shop.", **cached)]},
        ],
        "tools": [
            {"name": "Bash", "description": "Runs a command.", "input_schema": COMMAND},
            {"name": "ToolSearch", "description": "Loads a tool.", "input_schema": NOTHING},
            {"name": "Placeholder", "input_schema": NOTHING, "defer_loading": True},
        ],
        "metadata": {"user_id": json.dumps(ids)},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "medium"},
        "stream": True,
    }
