"""`AgentType.OPENAI_MULTI_FUNCTIONS` packs all its tools into one function, `tool_selection`.

That schema does not tie an action's name to its arguments, and requires none of them. So the model
is shown the real tools and makes parallel calls, which are packed again for the agent.
"""

import json
from collections.abc import Iterable
from typing import Any

from strictcall.messages import ToolCall

Json = dict[str, Any]
NAME = "tool_selection"


def unpack_fields(fields: Json) -> Json | None:
    """The request with real tools, or None if it does not come from this agent."""
    match fields.get("functions"):
        case [{"name": "tool_selection", "parameters": {"properties": {"actions": actions}}}]:
            pass
        case _:
            return None
    match actions:
        case {"items": {"properties": {"action_name": _, "action": {"anyOf": list(branches)}}}}:
            rest = {name: value for name, value in fields.items() if name != "functions"}
            choice = rest.pop("function_call", None)
            choice = choice if choice in (None, "auto", "none") else "required"
            return rest | {"tools": list(map(_tool, branches)), "tool_choice": choice}
    return None


def unpack_history(turns: Iterable[Json]) -> list[Json]:
    """The agent repeats its message before the result of each action. One is kept."""
    history: list[Json] = []
    repeats = 0
    for turn in turns:
        call = turn.get("function_call")
        if not call or call.get("name") != NAME:
            history.append(turn)
        elif repeats:
            repeats -= 1
        else:
            calls = [
                {"function": {"name": action["action_name"], "arguments": action.get("action")}}
                for action in json.loads(call["arguments"])["actions"]
            ]
            history.append(turn | {"tool_calls": calls})
            repeats = max(len(calls) - 1, 0)
    return history


def pack(calls: Iterable[ToolCall]) -> Json:
    actions = [{"action_name": call.name, "action": json.loads(call.arguments)} for call in calls]
    return {"name": NAME, "arguments": json.dumps({"actions": actions}, ensure_ascii=False)}


def _tool(branch: Json) -> Json:
    properties = _without_references(branch["properties"])
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {
        "name": branch["title"],
        # The agent sends no description.
        "description": branch["title"].replace("_", " "),
        "parameters": {"type": "object", "properties": properties, "required": required},
    }


def _without_references(node: Any) -> Any:
    """The agent drops `$defs`, so all that is known of a nested model is that it is JSON."""
    if isinstance(node, list):
        return list(map(_without_references, node))
    if not isinstance(node, dict):
        return node
    return {
        key: _without_references(value)
        for key, value in node.items()
        if not (key == "$ref" and isinstance(value, str))
    }
