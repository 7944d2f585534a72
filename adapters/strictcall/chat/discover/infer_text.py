"""Works out from a template how its model reasons and how it frames a text answer."""

import re
from dataclasses import dataclass

from strictcall.chat.dialect import MARKER, atoms, common_prefix
from strictcall.chat.discover.probe import KEY, SAID, THOUGHT, VALUE, Probe, calling
from strictcall.chat.profile import THINKING_SWITCHES
from strictcall.messages import Message

# For templates that mention reasoning and never render it.
_THINKING_TAG = re.compile(r"</?([\w:|]*(?:think|thought|reason)[\w:|]*)>")
_KNOWN_PAIRS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
)


@dataclass(frozen=True)
class Framing:
    reasoning: tuple[str, str] | None
    # What stands between a user's text and the reply.
    header: str
    # The same for an earlier answer, up to its first word.
    replayed: str

    def reply(self, rendered: str) -> str:
        """The part of a rendered turn that the model writes, less an empty block of reasoning."""
        parts = atoms(self.header.rstrip())
        # Some templates prompt with more than they replay, so the end of the header will do.
        suffixes = ("".join(parts[start:]) for start in range(max(0, len(parts) - 40), len(parts)))
        head = re.split("[Zz]q", rendered, maxsplit=1)[0]
        found = next((it for it in suffixes if len(it) > 3 and it in head), self.header.rstrip())
        if found not in head:
            # History has a header of its own, which a model does not write after the prompt's.
            return self._after_reasoning(rendered.removeprefix(common_prefix(self.replayed, head)))
        text = rendered.partition(found)[2] if found else rendered
        return self._after_reasoning(text.removeprefix(self.header[len(self.header.rstrip()) :]))

    def _after_reasoning(self, text: str) -> str:
        for marker in self.reasoning or ():
            if text.lstrip().startswith(marker):
                text = text.lstrip()[len(marker) :].lstrip()
        return text


def infer_framing(probe: Probe) -> Framing:
    reasoning = _rendered_markers(probe) or _mentioned_markers(probe.template.source)
    header = probe.after_question()
    for marker in reversed(reasoning or ()):
        if header.rstrip().endswith(marker):
            header = header.rstrip().removesuffix(marker)
    replayed = probe.after_question(Message("assistant", SAID)).partition(SAID)[0]
    return Framing(reasoning, header, replayed)


def _rendered_markers(probe: Probe) -> tuple[str, str] | None:
    on = dict.fromkeys(THINKING_SWITCHES, True)
    prompt = probe.after_question(**on)
    rendered = probe.after_question(Message("assistant", SAID, reasoning=THOUGHT), **on)
    if THOUGHT not in rendered:
        rendered = probe.after_question(calling({KEY: VALUE}, reasoning=THOUGHT), **on)
    before, found, after = rendered.partition(THOUGHT)
    between = re.split("[Zz]q", after, maxsplit=1)[0].strip()
    if not (found and between) or SAID in before:
        return None
    opener = _opener(prompt, before, between)
    plain = probe.after_question(Message("assistant", SAID), **on).partition(SAID)[0]
    header = before.rstrip().removesuffix(opener)
    answer_open = plain.removeprefix(common_prefix(plain, header)).strip()
    closer = between.removesuffix(answer_open).rstrip() if between.endswith(answer_open) else ""
    if not (answer_open and closer):
        # The closer mirrors the opener: it ends at its first marker, or at one that both end with.
        markers = MARKER.findall(opener)[-1:] + MARKER.findall(between)
        last = next((marker for marker in markers if marker in between), between)
        closer = between[: between.index(last) + len(last)]
    return (opener, closer) if opener else None


def _opener(prompt: str, before: str, between: str) -> str:
    if before.startswith(prompt) and (opener := before.removeprefix(prompt).strip()):
        return opener
    extra = prompt.removeprefix(before).strip() if prompt.startswith(before) else ""
    if extra and not MARKER.search(extra):
        return extra
    # The prompt opens the block, so the opener is what it ends with.
    markers = list(MARKER.finditer(before))
    if len(markers) > 1 and markers[-1][0] in between:
        markers.pop()
    return before[markers[-1].start() :].strip() if markers else ""


def _mentioned_markers(source: str) -> tuple[str, str] | None:
    if known := next((pair for pair in _KNOWN_PAIRS if pair[1] in source), None):
        return known
    found = _THINKING_TAG.search(source)
    return (f"<{found[1]}>", f"</{found[1]}>") if found else None
