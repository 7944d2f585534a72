"""Which amounts of a text are a net, its tax and their sum. Small models mix them up."""

import re
from decimal import Decimal
from typing import NamedTuple

from strictcall.coercion import Conventions, numbers

_TAX = re.compile(r"(?i)\b(?:tax|vat|gst|hst|sst|tva|iva|btw|ust|mwst|moms|mva|alv|dph|ptu|kdv)\b")
_RATE = re.compile(r"(?<![\d.,])(\d{1,2}(?:[.,]\d{1,3})?) ?%")
# Each line of an invoice may have been rounded.
_ROUNDING = Decimal("0.02")


class Taxed(NamedTuple):
    net: Decimal
    tax: Decimal
    gross: Decimal

    def described(self) -> str:
        return f"Subtotal before tax: {self.net}\nTax: {self.tax}\nTotal with tax: {self.gross}"


def taxed_sum(part: Decimal, text: str, locale: str | None) -> Taxed | None:
    """The sum of which `part` is the net or the tax, if the text has all three and their rate."""
    lines = filter(_TAX.search, text.splitlines())
    rates = {Decimal(it.replace(",", ".")) / 100 for line in lines for it in _RATE.findall(line)}
    if not rates or part <= 0:
        return None
    amounts = numbers.mentioned(Conventions(locale, None, [text]))
    for other in sorted(amounts, reverse=True):
        tax, net = sorted((part, other))
        has_rate = (abs(net * rate - tax) <= _ROUNDING for rate in rates)
        if tax > _ROUNDING and net + tax in amounts and any(has_rate):
            return Taxed(net, tax, net + tax)
    return None
