"""The words and signs that stand beside a number: magnitudes, currencies and units."""

import functools

import babel
import babel.numbers
import babel.units
import regex

from strictcall.coercion.conventions import Conventions

# Powers of ten for English words that CLDR lacks, or has from another language.
_POWERS = {"hundred": {2}, "grand": {3}, "tsd": {3}, "mn": {6}, "mil": {3, 6}, "bln": {9}}
# Symbols in letters, which CLDR lists only in the locales that use them.
_CURRENCY_SIGN = regex.compile(r"[A-Z]{0,3}\p{Sc}|(?:RM|Rp|Rs|Fr|[Kk]r|zł|Kč|Ft|lei|руб|元|円)\.?")


def powers(word: str, conventions: Conventions) -> set[int]:
    """The powers of ten that a word such as "million", "Mio." or "k" may stand for."""
    return _magnitudes(conventions.languages).get(_key(word), set())


def is_currency(word: str, conventions: Conventions) -> bool:
    own = conventions.cldr.currency_symbols.values() if conventions.cldr else ()
    return bool(_CURRENCY_SIGN.fullmatch(word)) or word in own or _key(word) in _currency_words()


def is_unit(word: str, conventions: Conventions) -> bool:
    return any(_key(word) in _units(language) for language in {"en", conventions.languages[0]})


def currency_names(code: str) -> set[str]:
    """In English, such as "Swiss franc" and "francs" for CHF."""
    names = {babel.numbers.get_currency_name(code, count, "en") for count in (1, 2)}
    return names | {word for name in names for word in name.split()[-1:] if word.isalpha()}


def _key(word: str) -> str:
    return " ".join(word.casefold().removesuffix(".").split())


@functools.cache
def _currency_words() -> set[str]:
    # Most other names, such as "real" and "mark", are common words too.
    named = (name for code in ("USD", "EUR", "JPY", "INR", "CHF") for name in currency_names(code))
    return set(map(_key, (*babel.Locale("en").currencies, *named)))


@functools.cache
def _units(language: str) -> set[str]:
    locale = babel.Locale.parse(language)
    return {
        _key(babel.units.format_unit(count, str(unit), length, locale=locale).strip("12"))
        for unit in locale.unit_display_names
        for length in ("long", "short")
        for count in (1, 2)
    }


@functools.lru_cache(16)
def _magnitudes(languages: tuple[str, ...]) -> dict[str, set[int]]:
    """Languages disagree, as on "billion". The first that has a word decides."""
    own, *others = languages
    found: dict[str, set[int]] = {}
    first = {} if own == "en" else _compact_words(own)
    english = [_POWERS, *map(_compact_words, ("en", "en_GB", "en_IN"))]
    for words in (first, *english, *map(_compact_words, others)):
        found = words | found
    return {f"{word}s": it for word, it in found.items() if len(word) > 3} | found


def _compact_words(name: str) -> dict[str, set[int]]:
    """From CLDR's patterns, such as "00 Mio'.'" for 10000000."""
    found: dict[str, set[int]] = {}
    for by_count in babel.Locale.parse(name).compact_decimal_formats.values():
        for patterns in by_count.values():
            for size, form in patterns.items():
                parts = regex.fullmatch(r"(0+)(\D+)", form.pattern.replace("'", ""))
                if parts:
                    found.setdefault(_key(parts[2]), set()).add(len(size) - len(parts[1]))
    return found
