"""Quotes of awkward text, as a random-weight model picks them."""

import random
from typing import Annotated

from pydantic import Field

from strictcall import Generator, Quote

AWKWARD = 'She said "it\'s C:\\new",\n\tthen 東京 🙂 שלום e\u0301 <b>&amp;</b>'
_IN_A_LIST, _LISTS = 25, 4


def random_quotes(model, count):
    """Each quote with its sources, which change after every hundred."""
    rng, alphabet = random.Random(0), AWKWARD + "\r\x00\x7f\u2028"
    output = Annotated[list[Quote], Field(min_length=_IN_A_LIST, max_length=_IN_A_LIST)]
    generator, prompts = Generator(model, output), list(map(str, range(_LISTS)))
    for seed in range(count // (_IN_A_LIST * _LISTS)):
        sources = ["".join(rng.choices(alphabet, k=rng.randint(1, 8))) for _ in range(3)]
        # With a list of tokens, nobody asks what a random model meant.
        options = {"temperature": 2, "seed": seed, "allowed_token_ids": range(256)}
        for quotes in generator.batch(prompts, sources=sources, **options):
            yield from ((quote, sources) for quote in quotes)
