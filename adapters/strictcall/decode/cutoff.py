"""What a reply gives when the token limit ends it."""

from strictcall.errors import InvalidResultError
from strictcall.messages import Request, TruncationPolicy
from strictcall.outputs.types import Output


def is_error(request: Request, text: str, *, called: bool, in_call: bool) -> bool:
    """Whether a reply that was cut off at `text` raises `TruncatedError`."""
    output = request.output
    needs_more = request.must_call or (output is not None and output.typed)
    if in_call or (needs_more and not called):
        return request.truncation != "reply" or request.options.on_length != "report"
    return not called and not is_usable(output, text, request.truncation)


def is_usable(output: Output | None, text: str, truncation: TruncationPolicy) -> bool:
    """Whether cut-off text is a result all the same, as it is for `Sure! .*`."""
    if output is None or truncation == "reply":
        return True
    if output.typed or truncation == "finished value":
        return False
    try:
        output.load(text)
    except InvalidResultError:
        return False
    return True
