"""The context window that retrieval may fill.

LlamaIndex packs prompts by its global tokenizer, which is OpenAI's unless the user sets another,
and knows nothing of chat templates. Reporting the whole context would let it overflow.
"""

from collections.abc import Callable, Sized

from llama_index.core.response_synthesizers import refine

from strictcall import Model

# Many local tokenizers spend a token on each digit, where OpenAI's spends one on three.
_SAMPLES = (
    "The committee postponed its recommendation until the auditors had reviewed the subsidiaries.",
    "Invoice 204817 of 2024-03-15 lists 1250 units at 319.99 each, shipped to depot 4173.",
    "def total(rows):\n    return sum(row['unit_price'] * row.count for row in rows if row.ok)\n",
)
# For the schema of a structured answer, which query engines do not count.
_SCHEMA_TOKENS = 256
_REPLY_TOKENS = 512
# In newer releases the default response mode sets tokens aside itself, and fails without room
# for those, its own prompt and a chunk.
_COMPACT_MODE_NEEDS = getattr(refine, "DEFAULT_RESPONSE_PADDING_SIZE", 0) + 180


def reply_room(context: int, max_new_tokens: int | None) -> int:
    if max_new_tokens is None or max_new_tokens <= 0:
        return min(_REPLY_TOKENS, context // 8)
    return min(max_new_tokens, context // 2)


def token_ratio(model: Model, packing_tokenizer: Callable[[str], Sized]) -> float:
    """The model's tokens for each one that LlamaIndex counts, on the worst of the samples."""
    ratios = (len(model.tokenize(text)) / max(len(packing_tokenizer(text)), 1) for text in _SAMPLES)
    return max(1.0, *ratios)


def packing_window(context: int, reply: int, template: int, ratio: float) -> int:
    prompt = context - reply - template - min(_SCHEMA_TOKENS, context // 16)
    least = _COMPACT_MODE_NEEDS if prompt >= _COMPACT_MODE_NEEDS else 1
    return reply + max(int(prompt / ratio), least)
