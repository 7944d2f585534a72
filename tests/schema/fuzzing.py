"""Random schemas and values from one small world, so that they often meet."""

import json

from strictcall.grammar.backends.llguidance import LLGuidance
from strictcall.grammar.backends.outlines import Outlines
from strictcall.vocabulary import Vocabulary

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 3, 10, -4, 0.5, 2.25, "", "a", "b", "ab", "é\n", 'a"1']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]*$", r"\d", "^(?!b).", "^.{2}$", "^$|a"]
END = 256
PIECES = [bytes([byte]) for byte in range(256)] + [b"<end>", b'{"', b'": ', b'", "', b"ab", b"10"]
VOCABULARY = Vocabulary(
    pieces=PIECES,
    control=frozenset({END}),
    added=frozenset(),
    ends=frozenset({END}),
    bos=None,
    eos=END,
    adds_bos=False,
    frame=([], []),
    tokenize=list,
)
ENGINES = {
    "llguidance": LLGuidance(VOCABULARY, frozenset()),
    "outlines": Outlines(VOCABULARY, frozenset()),
}


def admits(matcher, text):
    matcher = matcher.copy()
    for byte in text.encode():
        if not matcher.allows(byte):
            return False
        matcher.advance([byte])
    return matcher.complete()


def dump(value):
    return json.dumps(value, ensure_ascii=False)


def wander(matcher, rng, steps=300):
    """A random text of the grammar, or None if it got long. It asserts that nothing is stuck."""
    matcher, data = matcher.copy(), b""
    for _ in range(steps):
        allowed = matcher.mask().nonzero()[0].tolist()
        assert allowed, data
        likely = [token for token in allowed if token == END or PIECES[token] in b'"]},ab01']
        token = rng.choice(likely if likely and rng.random() < 0.8 else allowed)
        if token == END:
            return data.decode()
        matcher.advance([token])
        data += PIECES[token]
    return None


def value(rng, depth=2):
    kind = rng.random() if depth else 0
    if kind < 0.5:
        return rng.choice(SCALARS)
    if kind < 0.7:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: value(rng, depth - 1) for name in [*NAMES, "z"] if rng.random() < 0.4}


def schema(rng, depth=3):
    if rng.random() < 0.05:
        return rng.random() < 0.7

    def inner():
        return schema(rng, depth - 1)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def names():
        return [name for name in NAMES if rng.random() < 0.5]

    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 2)),
        "enum": lambda: [value(rng, 1) for _ in range(3)],
        "const": lambda: value(rng, 1),
        "pattern": lambda: rng.choice(PATTERNS),
        "required": names,
        "multipleOf": lambda: rng.choice([2, 3, 0.5, 0.25, 10]),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(NAMES): names()},
    }
    for end in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        makers[end] = lambda: rng.choice([-4, 0, 0.5, 1, 3, 10])
    for what in ("Length", "Items", "Properties"):
        makers[f"min{what}"] = makers[f"max{what}"] = lambda: rng.randrange(3)
    nested = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
        **dict.fromkeys(["not", "items", "additionalProperties", "contains", "if"], inner),
        "propertyNames": inner,
        "properties": lambda: {name: inner() for name in names()},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
        "dependentSchemas": lambda: {rng.choice(NAMES): inner()},
    }
    made = {"type": rng.choice(TYPES)} if rng.random() < 0.5 else {}
    for _ in range(rng.randint(1, 3)):
        pool = nested if depth and rng.random() < 0.6 else makers
        keyword = rng.choice(list(pool))
        made[keyword] = pool[keyword]()
    if "if" in made:
        made |= {"then": inner(), "else": inner()}
    return made
