"""/tokenize and /detokenize, with the fields of llama-server and of vLLM."""

from typing import Any

from strictcall.errors import InvalidRequestError
from strictcall.options.parsing import refuse_unknown
from strictcall.server.work import Call
from strictcall.vocabulary import Vocabulary
from strictcall.wire.fields import Json, as_list, restate, take_flag
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request

# Characters to tokenise, or tokens to spell.
MAX_LENGTH = 1_000_000
# Joining pieces holds the GIL.
_SLICE = 10_000


def tokenize(call: Call) -> Json:
    runtime, fields = call.served.runtime, call.fields
    runtime.check_open()
    with_pieces = take_flag(fields, "with_pieces")
    if "messages" in fields:
        request = parse_request(parse_messages(fields.pop("messages")), fields)
        tokens = runtime.prompt(call.completed(request))
    else:
        tokens = _of_text(runtime.vocabulary, fields)
    written = _with_pieces(tokens, runtime.vocabulary.pieces) if with_pieces else tokens
    return {"tokens": written, "count": len(tokens), "max_model_len": runtime.context_size}


def detokenize(call: Call) -> Json:
    runtime = call.served.runtime
    runtime.check_open()
    refuse_unknown(call.fields, ["tokens", "timeout"])
    tokens, size = as_list(call.fields.get("tokens"), "tokens"), len(runtime.vocabulary.pieces)
    if len(tokens) > MAX_LENGTH:
        raise InvalidRequestError(
            f"{len(tokens):,} tokens were given; the limit is {MAX_LENGTH:,}."
        )
    for token in tokens:
        if type(token) is not int or not 0 <= token < size:
            raise InvalidRequestError(f"tokens holds {token!r:.40}; ids run 0 to {size - 1}.")
    slices = (tokens[start : start + _SLICE] for start in range(0, len(tokens), _SLICE))
    text = b"".join(map(runtime.vocabulary.spell, slices)).decode(errors="replace")
    return {"content": text, "prompt": text}


def _of_text(vocabulary: Vocabulary, fields: Json) -> list[int]:
    for ours, theirs in (("content", "prompt"), ("add_special", "add_special_tokens")):
        restate(fields, ours, fields.pop(theirs, None), theirs)
    refuse_unknown(fields, ["content", "add_special", "parse_special", "timeout"])
    text = fields.get("content")
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InvalidRequestError(f"content must be a string of up to {MAX_LENGTH:,} characters.")
    parses = take_flag(fields, "parse_special")
    tokens = vocabulary.encode([text]) if parses else vocabulary.encode_text(text)
    before, after = vocabulary.frame if take_flag(fields, "add_special") else ([], [])
    return [*before, *tokens, *after]


def _with_pieces(tokens: list[int], pieces: list[bytes]) -> list[Json]:
    """Equal tokens share one object."""
    distinct = {token: _with_piece(token, pieces) for token in set(tokens)}
    return [distinct[token] for token in tokens]


def _with_piece(token: int, pieces: list[bytes]) -> dict[str, Any]:
    # Negative ids stand for an image.
    piece = pieces[token] if token >= 0 else b""
    text = piece.decode(errors="replace")
    return {"id": token, "piece": text if text.encode() == piece else list(piece)}
