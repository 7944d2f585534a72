"""Regexes for the string formats that validation asserts. Other formats constrain nothing."""

import functools

from strictcall.grammar.regex.parse import ParsedRegex, parse_search

_HEX = "[0-9a-fA-F]"
# Python has no year 0, and no leap seconds.
_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    rf"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    rf"|(?:0[13578]|1[02])-31)|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_LOCAL_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?"
_ZONE = f"(?:[Zz]|[+-]{_CLOCK})"
_TIME = _LOCAL_TIME + _ZONE
_N = r"\d{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DAYS = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"
_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
# At most 63 characters. Hyphens in the third and fourth places would announce an encoding.
_ALNUM = "[a-zA-Z0-9]"
_INNER = "[a-zA-Z0-9-]"
_LABEL = (
    f"{_ALNUM}(?:{_INNER}?{_ALNUM}|{_INNER}{{2}}{_ALNUM}"
    f"|{_INNER}(?:{_ALNUM}{_INNER}|-{_ALNUM}){_INNER}{{0,58}}{_ALNUM})?"
)
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    forms = [f"(?:{group}:){{6}}(?:{group}:{group}|{_IPV4})"]
    for before in range(8):
        head = f"(?:{group}:){{{before}}}:" if before else "::"
        tails = [f"{group}(?::{group}){{0,{6 - before}}}"] if before < 7 else []
        tails += [f"(?:{group}:){{0,{5 - before}}}{_IPV4}"] if before < 6 else []
        forms.append(f"{head}(?:{'|'.join(['', *tails])})")
    return f"(?:{'|'.join(forms)})"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _uri(letters: str = "", relative: bool = False) -> str:
    def char(more: str) -> str:
        return f"(?:[a-zA-Z0-9._~!$&'()*+,;={letters}{more}-]|%{_HEX}{_HEX})"

    host = rf"(?:\[{_ipv6()}\]|{char('')}*)"
    authority = rf"//(?:{char(':')}*@)?{host}(?::\d{{0,5}})?(?:/{char(':@/')}*)?"
    path = f"(?:{char(':@')}{char(':@/')}*)?"
    start = f"[a-zA-Z][a-zA-Z0-9+.-]*:(?:{authority}|/?{path})"
    if relative:
        start += f"|{authority}|/{path}|{char('@')}+(?:/{char(':@/')}*)?|"
    return rf"(?:{start})(?:\?{char(':@/?')}*)?(?:#{char(':@/?')}*)?"


_LETTERS = r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"
_VARIABLE = r"\w+(?:\.\w+)*(?::[1-9]\d{0,3}|\*)?"
_EMAIL = rf"{_ATOM}+(?:\.{_ATOM}+)*@{_HOSTNAME}"

DECIMAL = "decimal-number"
# What Python's types take. The validator knows none of these, so their regexes define them. The
# names of the times are Ajv's and OpenAPI's.
EXTRA_FORMATS = {
    "iso-date-time": f"{_DATE}[Tt]{_TIME}?",
    "iso-time": f"{_TIME}?",
    "date-time-local": f"{_DATE}[Tt]{_LOCAL_TIME}",
    "time-local": _LOCAL_TIME,
    DECIMAL: r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?",
}

# None: no regex describes it, so it is checked after.
FORMATS: dict[str, str | None] = {
    **EXTRA_FORMATS,
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_N}W)",
    "email": _EMAIL,
    "hostname": _HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uuid": _uuid(_HEX, _HEX),
    # Pydantic's names.
    **{f"uuid{version}": _uuid(str(version), "[89abAB]") for version in range(1, 9)},
    "uri": _uri(),
    "uri-reference": _uri(relative=True),
    "iri": _uri(_LETTERS),
    "iri-reference": _uri(_LETTERS, relative=True),
    "uri-template": (
        rf"(?:[!#$&(-;=?-\[\]_a-z~{_LETTERS}]|%{_HEX}{_HEX}"
        rf"|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
    ),
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d{{0,8}})(?:#|{_POINTER})",
    "idn-email": None,
    "idn-hostname": None,
    "regex": None,
    # A passage of the request's sources.
    "quote": None,
}
# Limits of length that the regexes above leave out.
_LIMITS = {"email": "[^@]{1,64}@.{1,189}", "hostname": ".{1,253}"}


@functools.cache
def format_regexes(name: str) -> tuple[ParsedRegex, ...]:
    """What a string must match, all of it. Rare valid forms are left out, never the reverse."""
    sources = (FORMATS[name], _LIMITS.get(name))
    return tuple(parse_search(f"^(?:{source})$") for source in sources if source)
