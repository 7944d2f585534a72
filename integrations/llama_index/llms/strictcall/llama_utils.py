"""Prompt functions for Llama 2 and Llama 3, for apps that import them by these names.

They are not needed with a GGUF that has a chat template, which nearly all have.
"""

from collections.abc import Sequence

from llama_index.core.base.llms.types import ChatMessage

from strictcall import InvalidRequestError

BOS, EOS = "<s>", "</s>"
B_INST, E_INST = "[INST]", "[/INST]"
B_SYS, E_SYS = "<<SYS>>\n", "\n<</SYS>>\n\n"
DEFAULT_SYSTEM_PROMPT = "You are a helpful assistant. Follow the instructions and invent nothing."


def messages_to_prompt(messages: Sequence[ChatMessage], system_prompt: str | None = None) -> str:
    """Llama 2's chat format."""
    system, turns = _system_and_turns(messages, system_prompt)
    prompt, preamble = "", B_SYS + system + E_SYS
    for role, text in turns:
        if role == "user":
            prompt += f"{BOS}{B_INST} {preamble}{text} {E_INST}"
            preamble = ""
        else:
            prompt += f" {text} {EOS}"
    return prompt


def completion_to_prompt(completion: str, system_prompt: str | None = None) -> str:
    return messages_to_prompt([ChatMessage(completion)], system_prompt)


def messages_to_prompt_v3_instruct(
    messages: Sequence[ChatMessage], system_prompt: str | None = None
) -> str:
    """Llama 3's chat format."""
    system, turns = _system_and_turns(messages, system_prompt)
    closed = (f"{_header(role)}{text}<|eot_id|>" for role, text in [("system", system), *turns])
    return "".join(closed) + _header("assistant")


def completion_to_prompt_v3_instruct(completion: str, system_prompt: str | None = None) -> str:
    return messages_to_prompt_v3_instruct([ChatMessage(completion)], system_prompt)


def _header(role: str) -> str:
    return f"<|start_header_id|>{role}<|end_header_id|>\n\n"


def _system_and_turns(
    messages: Sequence[ChatMessage], system_prompt: str | None
) -> tuple[str, list[tuple[str, str]]]:
    turns = [(message.role.value, (message.content or "").strip()) for message in messages]
    system = "\n\n".join(text for role, text in turns if role == "system")
    turns = [(role, text) for role, text in turns if role != "system"]
    if others := {role for role, _ in turns} - {"user", "assistant"}:
        raise InvalidRequestError(f"This prompt format has no {others.pop()!r} role.")
    return system or system_prompt or DEFAULT_SYSTEM_PROMPT, turns
