"""Everything that is learnt from one chat template."""

from dataclasses import dataclass

from strictcall.chat.dialect import Dialect
from strictcall.chat.template import Template

# Both spellings of the switch.
THINKING_SWITCHES = ("enable_thinking", "thinking")


@dataclass(frozen=True)
class TemplateSupport:
    """What a template accepts and shows. The defaults are those of the most tolerant one."""

    system: bool = True
    late_system: bool = True
    any_order: bool = True
    takes_tools: bool = True
    lists_tools: bool = True
    shows_definitions: bool = True
    shows_calls: bool = True
    shows_results: bool = True
    # Whether a user's `name` is shown.
    shows_names: bool = True
    several_calls: bool = True
    # If not, the text gets a turn of its own before the calls.
    text_beside_calls: bool = True
    # Whether a turn with calls may have both text and reasoning.
    reasoning_beside_text: bool = True
    any_ids: bool = True
    # Whether results cite a call as `functions.NAME:INDEX`, which then has to be its id.
    numbered_ids: bool = False
    string_arguments: bool = False
    null_content: bool = False
    # Whether an assistant turn needs the reasoning fields even if they are empty.
    needs_reasoning: bool = False
    # The roles whose content is read only as a list of parts.
    parts: frozenset[str] = frozenset()
    # False if the conversation has to travel as a transcript in one user turn.
    several_turns: bool = True


@dataclass(frozen=True)
class Profile:
    template: Template
    support: TemplateSupport
    dialect: Dialect
    # Whether the prompt changes with `enable_thinking`.
    switches_thinking: bool
    # Whether the space after the prompt, as in "Assistant: Hi", is the model's to write.
    spaced: bool
