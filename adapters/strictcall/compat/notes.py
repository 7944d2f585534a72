"""What a reply says about its own values, as plain data that a framework can store."""

from collections.abc import Mapping
from typing import Any

from strictcall.messages import Conflict, Reply, Request
from strictcall.turn import cutoff
from strictcall.turn.conflicts import policy


def notes_of(reply: Reply) -> dict[str, Any]:
    """Each key is there only if it has something to say."""
    notes = {
        "shortened": reply.shortened,
        "conflicts": [conflict.as_dict() for conflict in reply.conflicts],
        "quotes": [citation.as_dict() for citation in reply.quotes],
        "shown_tools": list(reply.shown_tools or ()),
    }
    return {name: note for name, note in notes.items() if note}


def warn_again(request: Request, notes: Mapping[str, Any]) -> None:
    """Gives the warnings of a stored reply."""
    cutoff.tell_if_shortened(bool(notes.get("shortened")), request.delivery)
    conflicts = [Conflict(**it) for it in notes.get("conflicts", ())]
    called = notes.get("finish_reason") != "stop"
    policy.announce(request.options.on_conflict, conflicts, called=called)
