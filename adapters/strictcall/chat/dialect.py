"""A model's call syntax as data. The grammar and the parser both come from it."""

from dataclasses import dataclass

# Calls in one reply.
MAX_CALLS = 16


@dataclass(frozen=True)
class Dialect:
    """A call is `call_open`, the name, `name_close`, JSON arguments and `call_close`."""

    name: str
    # Whether this is the chat template's own syntax.
    native: bool
    call_open: str
    name_close: str
    call_close: str
    separator: str

    def write_call(self, name: str, arguments: str) -> str:
        return f"{self.call_open}{name}{self.name_close}{arguments}{self.call_close}"
