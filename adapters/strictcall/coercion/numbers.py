"""Numbers as people write them."""

import contextlib
import decimal
import functools
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import babel
import babel.numbers
import regex
import text_to_num  # type: ignore[import-untyped, unused-ignore]

from strictcall.coercion import units
from strictcall.coercion.conventions import Conventions
from strictcall.exact_json import MAX_DIGITS

# Between them, these locales have each way to group digits and to mark the decimals.
_STYLES = {".": ("en", "en_IN", "xh"), ",": ("de", "fr")}
_LANGUAGES_OF_WORDS = ("en", "de", "fr", "es", "it", "pt", "nl")
_EXACT = decimal.Context(prec=2 * MAX_DIGITS)
_MINUS = "-−–"
_SPACERS = regex.compile(r"[\s'’_]")
_DIGITS = r"\d+(?:[.,'’_]\d+)*+"
_AMOUNT = regex.compile(
    r"(?P<before>\D*?)(?P<digits>(?:\d|(?<![^\s\p{Sc}(+−-])\.\d)(?:[.,'’_\s]?\d)*+)(?P<after>\D*)"
)
_SCIENTIFIC = regex.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?[eE][-+]?[0-9]{1,3}")
_IN_TEXT = regex.compile(rf"(?<![\p{{Latin}}\d]|\d[.,])(?:RM|Rp|Rs|[A-Z]{{3}})?({_DIGITS})")
_SPACED = regex.compile(r"(?<![\d.,])\d{1,3}(?:\p{Zs}\d{3}(?!\d))++(?:[.,]\d+)?")
_NEXT_WORD = regex.compile(r" ?(%|\p{Han}|\p{L}+)")
_LAST_WORD = regex.compile(r"(?r)(\p{Sc}|\p{L}+\.?) ?")
# Before an amount's bracket stands a currency with no amount of its own, or a table's gap.
_LEAD = regex.compile(r"(?r)(?:(?<!\d ?|\p{L})(\p{Sc}|[A-Z]{2,3}) ?|[:|] ?|\t|  )\(\p{Sc}?")
# Dates, versions and hours have points too.
_IN_PROSE = regex.compile(rf"(?i)(?<![\d.,/:]){_DIGITS}(?![/:]\d| ?(?:uhr|uur|h|[ap]\.?m)\b)")
# text2num takes time quadratic in a text's length.
_PHRASE = regex.compile(r"(?:[\p{L}-]++\s*+){1,60}")


class _Marks(NamedTuple):
    """The decimal marks of a conversation's amounts."""

    # Of those that can be nothing else: they have a currency or grouped digits.
    sure: set[str]
    # Also of those that only have two decimals. "55,57" may be a list.
    likely: set[str]


def readings(text: str, conventions: Conventions, *, with_unit: bool = False) -> list[Decimal]:
    """With their scale. There are several if nothing settles which one is meant."""
    if len(text) > MAX_DIGITS:
        return []
    if _SCIENTIFIC.fullmatch(text):
        return [Decimal(f"{Decimal(text):f}")]
    if not (parts := _AMOUNT.fullmatch(text)):
        return _in_words(text, conventions)
    before, after, negative = _without_sign(parts["before"], parts["after"])
    if before and not units.is_currency(before, conventions):
        return []
    attached = not parts["after"][:1].isspace()
    powers = _powers(after, conventions, priced=bool(before), attached=attached)
    if not powers and with_unit and not before and units.is_unit(after, conventions):
        powers = {0}
    found = [
        _scaled(number, power)
        for number in _settled(parts["digits"], conventions)
        for power in sorted(powers)
    ]
    return [number.copy_negate() if negative and number else number for number in found]


def miscopied(digits: str, conventions: Conventions) -> Decimal | None:
    """What JSON's 1.200 stands for, if it copies the conversation and the point groups there."""
    if digits.removeprefix("-") not in conventions.once(_spellings):
        return None
    found = readings(digits, conventions)
    return found[0] if len(found) == 1 and found[0] != Decimal(digits) else None


def bracketed(text: str, conventions: Conventions) -> list[Decimal]:
    """The readings of digits that the conversation has only as accounts write a negative."""
    is_negative = conventions.once(_in_brackets).get(text, False)
    return readings(f"({text})", conventions) if is_negative else []


def is_mark_certain(conventions: Conventions) -> bool:
    return bool(conventions.locale or conventions.once(_decimal_marks).sure)


def mentioned(conventions: Conventions) -> set[Decimal]:
    """Whatever a number of the conversation may stand for. Signs are left out."""
    found: set[Decimal] = set()
    phrases = set(_PHRASE.findall(conventions.text))
    languages = (it for it in conventions.languages if it in _LANGUAGES_OF_WORDS)
    converted = (text_to_num.alpha2digit(it, name, 0) for name in languages for it in phrases)
    text = "\n".join((conventions.text, *converted))
    places = {(it[1], _word_after(text, it.end())) for it in _IN_TEXT.finditer(text)}
    places |= {(it[0], _word_after(text, it.end())) for it in _SPACED.finditer(text)}
    for digits, word in places:
        powers = {0, *((-2,) if word in ("%", "percent") else units.powers(word, conventions))}
        # "1,2,3" is no number, but holds three.
        numbers = [*_parsed(digits).values()] or map(Decimal, regex.findall(r"\d+", digits))
        found.update(_scaled(number, power) for number in numbers for power in powers)
    return found | {abs(Decimal(it[0])) for it in _SCIENTIFIC.finditer(text)}


def _without_sign(before: str, after: str) -> tuple[str, str, bool]:
    """Accounts put a negative amount in brackets, or its minus last. "500,-" is no negative."""
    after = regex.sub(rf"^[.,][{_MINUS}]{{1,2}}", "", after)
    if "(" in before and ")" in after:
        return before.replace("(", "", 1).strip(), after.replace(")", "", 1).strip(), True
    before, signs = regex.subn(f"[{_MINUS}]", "", before, count=1)
    if not signs:
        after, signs = regex.subn(f"^[{_MINUS}]$", "", after)
    return before.strip().removeprefix("+").strip(), after.strip(), bool(signs)


def _powers(words: str, conventions: Conventions, *, priced: bool, attached: bool) -> set[int]:
    """What the words after a number multiply it by. Nothing, if they are not understood."""
    if not words or (
        not units.powers(words, conventions) and units.is_currency(words, conventions)
    ):
        return {0}
    parts = regex.fullmatch(r"(.+?)\s*(\p{Sc}|(?<=\s)\S+|[元円])", words)
    if parts and units.is_currency(parts[2], conventions):
        words, priced = parts[1], True
    powers = units.powers(words, conventions)
    # "5 m" may be metres, and "5B" a seat. "Cr" also marks a credit.
    is_short = len(words.removesuffix(".")) < 3 and words.isascii() and words.lower() != "bn"
    is_sure = not is_short or (priced and words.lower() != "cr") or words == "k"
    return powers if is_sure or (attached and words in ("K", "M")) else powers and {0, *powers}


def _scaled(number: Decimal, power: int) -> Decimal:
    return Decimal(f"{number.scaleb(power, _EXACT):f}") if power else number


def _settled(digits: str, conventions: Conventions) -> list[Decimal]:
    """Only a single mark before three digits can be read in two ways."""
    by_mark = _parsed(digits)
    if len(set(by_mark.values())) < 2:
        return list(by_mark.values())[:1]
    if conventions.cldr:
        return [by_mark.get(babel.numbers.get_decimal_symbol(conventions.cldr), by_mark["."])]
    sure, likely = conventions.once(_decimal_marks)
    # Only evidence makes 1.2 of "1,200", which JSON's writers and most others mean as 1200.
    marks = sure or ({".", *likely} if "," in digits else likely) or {".", ","}
    return [number for mark, number in by_mark.items() if mark in marks]


def _parsed(digits: str) -> dict[str, Decimal]:
    """The value under each decimal mark that the spelling allows."""
    if digits.isdecimal():
        return dict.fromkeys(_STYLES, Decimal(digits))
    digits = regex.sub(r"[^\D0-9]", lambda it: str(unicodedata.digit(it[0])), digits)
    found = {}
    for mark, locale, group in _styles() if len(digits) <= MAX_DIGITS else ():
        spelled = _SPACERS.sub(group, digits) if group.isspace() else digits
        if mark not in found and set(spelled) <= {*"0123456789", mark, group}:
            with decimal.localcontext(_EXACT), contextlib.suppress(ValueError):
                found[mark] = babel.numbers.parse_decimal(spelled, locale, strict=True)
    return found


@functools.cache
def _styles() -> list[tuple[str, babel.Locale, str]]:
    locales = [(mark, babel.Locale.parse(it)) for mark, names in _STYLES.items() for it in names]
    return [(mark, it, babel.numbers.get_group_symbol(it)) for mark, it in locales]


def _decimal_marks(conventions: Conventions) -> _Marks:
    marks = _Marks(set(), set())
    for digits, priced in set(_amounts(conventions)):
        if len(by_mark := _parsed(digits)) == 1:
            if len(regex.findall("[.,]", digits)) > 1 or priced:
                marks.sure.update(by_mark)
            elif regex.search(r"[.,]\d\d$", digits):
                marks.likely.update(by_mark)
    return marks


def _amounts(conventions: Conventions) -> Iterator[tuple[str, bool]]:
    """The numbers with a point or a comma, and whether a currency stands beside them."""
    text = conventions.prose
    for found in _IN_PROSE.finditer(text):
        if "." in found[0] or "," in found[0]:
            start, end = found.span()
            before = _LAST_WORD.match(text, max(start - 12, 0), start)
            beside = (before[1] if before else "", _word_after(text, end), text[end : end + 2])
            yield found[0], any(units.is_currency(it.strip(), conventions) for it in beside)


def _in_brackets(conventions: Conventions) -> dict[str, bool]:
    """After a word, as in "the laptop (1,200)", brackets hold a remark and no negative."""
    text = conventions.prose
    negative: dict[str, bool] = {}
    for found in _IN_PROSE.finditer(text):
        start, end = found.span()
        lead = text[end : end + 1] == ")" and _LEAD.match(text, max(start - 24, 0), start)
        is_amount = lead and (not lead[1] or units.is_currency(lead[1], conventions))
        negative[found[0]] = bool(is_amount) and negative.get(found[0], True)
    return negative


def _spellings(conventions: Conventions) -> set[str]:
    return set(_IN_PROSE.findall(conventions.prose))


def _word_after(text: str, end: int) -> str:
    found = _NEXT_WORD.match(text, end)
    return found[1] if found else ""


def _in_words(text: str, conventions: Conventions) -> list[Decimal]:
    """In English or the locale's language: "once" is no 11 unless the locale is Spanish."""
    for language in {"en", conventions.languages[0]}.intersection(_LANGUAGES_OF_WORDS):
        with contextlib.suppress(ValueError):
            return [Decimal(text_to_num.text2num(text, language))] if len(text) > 2 else []
    return []
