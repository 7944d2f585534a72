"""With default options, a number or a time comes back as it was meant, or there is an error."""

import json
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from pydantic import AwareDatetime, NaiveDatetime, create_model

from strictcall import ConflictError, Generator
from tests.support.shop import user

BIG = 265252859812191058636308480000001
RECEIPT = "BOOK SHOP, JOHOR BAHRU\nDATE: 25/12/2018 8:13:39 PM"
moment = datetime.fromisoformat


def holding(kind):
    return create_model("Record", x=(kind, ...), note=(str, ...))


def say(script, *spellings):
    """The model tries its own spelling first, and goes on from any other."""
    script.say(tuple(f'{{"x": {it}, "note": "ok"}}' for it in spellings))


# A field's type, the prompt, options, what the model writes, and the value.
MEANT = [
    (int, f"Is {BIG} a prime?", {}, str(BIG), BIG),
    (Decimal, "Send it.", {}, "1.234567890123456789", Decimal("1.234567890123456789")),
    (Decimal, "Totaal € 4.904,94", {}, '"4.904,94"', Decimal("4904.94")),
    (Decimal, "Totaal € 4.904,94", {}, "4.904,94", Decimal("4904.94")),
    (Decimal, "Total USD (1,234.50)", {}, '"(1,234.50)"', Decimal("-1234.50")),
    (Decimal, "Total USD (1,234.50)", {}, '"1,234.50"', Decimal("-1234.50")),
    (Decimal | None, "Total $12,500.00", {}, '"12,500.00"', Decimal("12500.00")),
    (int, "Total $12,500.00", {}, "12,500.00", 12500),
    (float, "Net (500)", {}, '"(500)"', -500.0),
    (int, "We have 5 million.", {}, "5 million", 5_000_000),
    (int, "We have 5k.", {}, "5k", 5000),
    (int, "We have 5 MIO.", {}, '"5 MIO"', 5_000_000),
    (int, "1.200 Stück", {"locale": "de-DE"}, "1.200", 1200),
    (float, "1.200 €", {"locale": "de-DE"}, "1.200", 1200.0),
    (Decimal, "1.200 €", {"locale": "de-DE"}, '"1.200"', Decimal(1200)),
    (str, "Version 1.200", {"locale": "de-DE"}, '"1.200"', "1.200"),
    (float, "1.200 Stück zu 4,50 €", {}, "1.200", 1200.0),
    (float, "1.200 kg on seats 12,14", {}, "1.200", 1.2),
    (date, "Rechnungsdatum: 07.05.2014", {}, '"07.05.2014"', date(2014, 5, 7)),
    (date, "Due 03/04/2024, sent 25/03/2024", {}, '"03/04/2024"', date(2024, 4, 3)),
    (date, "Due 03/04/2024", {"locale": "en-GB"}, '"03/04/2024"', date(2024, 4, 3)),
    (date, "Due 03/04/2024", {"locale": "en-GB"}, '"2024-03-04"', date(2024, 4, 3)),
    (time, "At 3:30 pm", {}, '"3:30 pm"', time(15, 30)),
    (datetime, RECEIPT, {}, '"25/12/2018 8:13:39 PM"', moment("2018-12-25T20:13:39")),
    (NaiveDatetime, RECEIPT, {}, '"25/12/2018 8:13:39 PM"', moment("2018-12-25T20:13:39")),
    (NaiveDatetime, RECEIPT, {}, '"2018-12-25T20:13:39Z"', moment("2018-12-25T20:13:39")),
    (datetime, "Meet.", {}, '"23 July 2024 14:32 ET"', moment("2024-07-23T14:32-04:00")),
    (
        AwareDatetime,
        RECEIPT,
        {"timezone": "Asia/Kuala_Lumpur"},
        '"2018-12-25T20:13:39"',
        moment("2018-12-25T20:13:39+08:00"),
    ),
]


@pytest.mark.parametrize(("kind", "prompt", "options", "spelled", "meant"), MEANT)
def test_one_meaning_is_the_result(scripted, script, kind, prompt, options, spelled, meant):
    as_json = json.dumps(meant.isoformat()) if isinstance(meant, date | time) else str(meant)
    say(script, spelled, as_json, as_json.removesuffix(".0"), json.dumps(str(meant)))
    generate = Generator(scripted, holding(kind))
    result = generate.result(prompt, **options)
    assert (str(result.value.x), result.conflicts) == (str(meant), ())
    assert "".join(generate.stream(prompt, **options)) == result.text


@pytest.mark.parametrize(
    ("kind", "text", "settled"),
    [
        (date, "03/04/2024", '"2024-03-04"'),
        (float, "1.200", "1.200"),
        (int, "3 dozen", "3"),
        (datetime, "23 Nov 2024 14:32 IST", '"2024-11-23T14:32:00+01:00"'),
        (AwareDatetime, "2025-03-04T09:30:00", '"2025-03-04T09:30:00Z"'),
    ],
)
def test_no_single_meaning_is_an_error(scripted, script, kind, text, settled):
    say(script, json.dumps(text), settled)
    with pytest.raises(ConflictError, match=text):
        Generator(scripted, holding(kind))(f"It is {text}.")


def meet(start: datetime, timezone: str):
    """Books a meeting."""


def book(start: NaiveDatetime):
    """Books a meeting."""


def is_prime(n: int):
    """Does is_prime."""


def test_on_a_real_model(granite):
    def arguments(tool, prompt):
        reply = granite.create_chat_completion(user(prompt), tools=[tool], temperature=0)
        (call,) = reply["choices"][0]["message"]["tool_calls"]
        return json.loads(call["function"]["arguments"])

    def value(kind, prompt, name):
        record = create_model("Record", **{name: (kind, ...)})
        return getattr(Generator(granite, record)(prompt, temperature=0), name)

    meeting = "Book a meeting on 2027-01-05 at 3pm"
    assert arguments(is_prime, f"Is {BIG} a prime?") == {"n": BIG}
    assert arguments(meet, f"{meeting} in New York.")["start"] == "2027-01-05T15:00:00"
    assert arguments(book, f"{meeting}.") == {"start": "2027-01-05T15:00:00"}
    assert value(datetime, RECEIPT, "time") == moment("2018-12-25T20:13:39")
    assert value(date, "Rechnungsdatum: 07.05.2014", "date") == date(2014, 5, 7)
    assert value(Decimal, "Acme BV\nTotaal € 4.904,94", "total") == Decimal("4904.94")
