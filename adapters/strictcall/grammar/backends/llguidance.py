"""Runs rules on llguidance, which takes anything context-free and compiles in milliseconds."""

import functools
import threading
from collections.abc import Sequence

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from strictcall.cancellation import checkpoint
from strictcall.errors import GenerationError, GrammarError
from strictcall.grammar.backends.guard import Probe, needs_guard, step_error
from strictcall.grammar.backends.lark import to_lark
from strictcall.grammar.backends.thread import on_own_thread
from strictcall.grammar.matcher import Mask, Matcher, unpack_mask
from strictcall.grammar.rules import Lexeme, Rule, concat
from strictcall.vocabulary import Vocabulary

_SPECIAL = b"\xff"
_SHORT = 256
MAX_RULES = 60_000
# Any thread has the stack for this many rules, and a grammar this short is soon compiled.
_FEW_RULES = 64
_FEW_CHARACTERS = 1_000
# About a third of a second of work in the lexer.
_FUEL = 5_000_000
_NO_FORCING = '%llguidance {"no_forcing": true}\n'
# A dead end or a limit. Any other error is a token that should not have been given.
_GRAMMARS_FAULT = ("NoExtension", "lexer error", "parser error", "Parser Error: Current row")
_QUICK = LLParserLimits(precompute_large_lexemes=False, verbose_errors=False)


def _limits(grammar: str) -> LLParserLimits:
    """The defaults refuse real schemas. These grow with the grammar, so a short one is cheap."""
    fuel = _FUEL + 2_000 * len(grammar)
    return LLParserLimits(
        max_items_in_row=100_000,
        initial_lexer_fuel=min(fuel, 50_000_000),
        step_lexer_fuel=min(fuel, 20_000_000),
        step_max_items=1_000_000,
        max_lexer_states=1_000_000,
        max_grammar_size=500_000,
        precompute_large_lexemes=False,
        verbose_errors=False,
    )


class _TokenizerView:
    """The vocabulary in the shape that llguidance reads."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        self._vocabulary = vocabulary
        self._markers = markers
        self.eos_token_id = min(vocabulary.ends)
        hidden = vocabulary.control - markers
        self.tokens = [
            _SPECIAL + piece if token in hidden else piece
            for token, piece in enumerate(vocabulary.pieces)
        ]
        # Every reply forces the same short texts, and the worker waits for each.
        self._remembered = functools.lru_cache(4096)(self._encode)

    def __call__(self, data: bytes) -> list[int]:
        return self._remembered(data) if len(data) <= _SHORT else self._encode(data)

    def _encode(self, data: bytes) -> list[int]:
        return self._vocabulary.encode_exactly(data, self._markers)


class LLGuidance:
    """llguidance's view of one vocabulary, in which the tokens `markers` count as text."""

    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        view = TokenizerWrapper(_TokenizerView(vocabulary, markers))
        self._tokenizer = LLTokenizer(view, eos_token=sorted(vocabulary.ends))
        self._vocabulary = vocabulary

    def compile(self, rule: Rule) -> Matcher:
        grammar = to_lark(rule)
        matcher = _new_matcher(self._tokenizer, grammar)
        if matcher.is_error():
            if any(map(matcher.get_error().__contains__, ("symbols.len()", "number of symbols"))):
                raise GrammarError(
                    "The grammar has over 65,000 symbols. Use fewer tools or smaller schemas."
                )
            raise GrammarError(f"The grammar does not compile: {matcher.get_error():.500}")
        plain = LLGuidanceMatcher(matcher, self._vocabulary, threading.Event())
        if not needs_guard(rule):
            return plain
        probe = Probe(byte_matcher(grammar), len(grammar))
        probe.pass_forced()
        return GuardedMatcher(plain, self._vocabulary, probe)


def byte_matcher(grammar: str) -> LLMatcher:
    """One that reads bytes and forces none. It may have an error, whose line is one too high."""
    return _new_matcher(_bytes_tokenizer(), _NO_FORCING + grammar)


def _new_matcher(tokenizer: LLTokenizer, grammar: str) -> LLMatcher:
    if (lines := grammar.count("\n")) > MAX_RULES:
        raise GrammarError(f"The grammar has {lines} rules; the limit is {MAX_RULES}.")
    make = functools.partial(LLMatcher, tokenizer, grammar, log_level=0, limits=_limits(grammar))
    if lines <= _FEW_RULES and len(grammar) <= _FEW_CHARACTERS:
        return make()
    return on_own_thread(make, lines)


def is_empty(rule: Rule, *, quotes: bool = False) -> bool:
    """Whether a regular rule is known to match no text. One that `quotes` is large, and new."""
    grammar = to_lark(Lexeme(concat(rule, ".")))
    return _matches_nothing(byte_matcher(grammar)) if quotes else _is_small_and_empty(grammar)


@functools.lru_cache(512)
def _is_small_and_empty(grammar: str) -> bool:
    checkpoint()
    matcher = LLMatcher(_bytes_tokenizer(), _NO_FORCING + grammar, log_level=0, limits=_QUICK)
    return _matches_nothing(matcher)


def _matches_nothing(matcher: LLMatcher) -> bool:
    matcher.compute_bitmask()
    return matcher.get_error().startswith("NoExtension")


@functools.cache
def _bytes_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte", slices=[])


def is_broken(compiled: object) -> bool:
    """Whether it is a matcher that has to be compiled again."""
    return isinstance(compiled, LLGuidanceMatcher | GuardedMatcher) and compiled.broken.is_set()


class LLGuidanceMatcher:
    def __init__(self, matcher: LLMatcher, vocabulary: Vocabulary, broken: threading.Event) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        # All copies share one lexer, which stays out of order once it has passed a limit.
        self.broken = broken

    def allows(self, token: int) -> bool:
        if token in self._vocabulary.ends:
            return self.complete()
        # An empty token would be accepted anywhere, for ever.
        allowed = bool(self._vocabulary.pieces[token]) and self._matcher.validate_tokens([token])
        self._check()
        return bool(allowed)

    def mask(self) -> Mask:
        bits = self._matcher.compute_bitmask()
        self._check()
        return unpack_mask(bits, len(self._vocabulary.pieces))

    def forced(self) -> list[int]:
        tokens = self._matcher.compute_ff_tokens()
        self._check()
        return tokens

    def advance(self, tokens: Sequence[int]) -> None:
        self._matcher.consume_tokens(list(tokens))
        self._check()

    def complete(self) -> bool:
        return self._matcher.is_accepting()

    def finished(self) -> bool:
        return self._matcher.is_stopped() and self.complete()

    def copy(self) -> "LLGuidanceMatcher":
        return LLGuidanceMatcher(self._matcher.deep_copy(), self._vocabulary, self.broken)

    def _check(self) -> None:
        # llguidance never raises: it enters an error state that looks like the end.
        if not self._matcher.is_error():
            return
        problem = self._matcher.get_error()
        if not problem.startswith(_GRAMMARS_FAULT):
            raise GenerationError(f"The grammar failed: {problem:.500}")
        self.broken.set()
        raise step_error(problem)


class GuardedMatcher:
    """Lets llguidance force only text that the probe has seen the end of."""

    def __init__(self, inner: LLGuidanceMatcher, vocabulary: Vocabulary, probe: Probe) -> None:
        self._inner = inner
        self._vocabulary = vocabulary
        self._probe = probe
        self.broken = inner.broken

    def allows(self, token: int) -> bool:
        with self._probe.timed():
            return self._inner.allows(token)

    def mask(self) -> Mask:
        self._pass_forced()
        with self._probe.timed():
            return self._inner.mask()

    def forced(self) -> list[int]:
        self._pass_forced()
        with self._probe.timed():
            return self._inner.forced()

    def advance(self, tokens: Sequence[int]) -> None:
        text = self._vocabulary.spell(it for it in tokens if it not in self._vocabulary.ends)
        self._probe.advance(text, len(tokens))
        with self._probe.timed():
            self._inner.advance(tokens)

    def complete(self) -> bool:
        return self._inner.complete()

    def finished(self) -> bool:
        return self._inner.finished()

    def copy(self) -> "GuardedMatcher":
        return GuardedMatcher(self._inner.copy(), self._vocabulary, self._probe.copy())

    def _pass_forced(self) -> None:
        try:
            self._probe.pass_forced()
        except GrammarError:
            self.broken.set()
            raise
