"""What a number, a date or a time means, given the locale, the zone and the conversation."""

from decimal import Decimal

import pytest

from strictcall import InvalidRequestError, exact_json
from strictcall.coercion import Conventions, is_mentioned, is_same, localized, readings
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.schema import schema_of
from strictcall.schema.schema import InvalidValueError


def given(text="", **options):
    return Conventions(texts=(text,), **options)


def meanings(wanted, schema, conventions=None):
    """The first group of readings in which one is valid."""

    def is_valid(value):
        try:
            schema_of(schema).load(exact_json.dumps(value))
        except InvalidValueError:
            return False
        return True

    groups = readings(wanted, (), patterned=True, conventions=conventions or given())
    return sorted(map(str, next((it for it in groups if any(map(is_valid, it))), [])))


def formatted(name):
    return {"type": "string", "format": name}


NUMBER, DATE, ZONED = {"type": "number"}, formatted("date"), formatted("date-time")
ANY_ZONE, NAIVE = formatted("iso-date-time"), formatted("date-time-local")
LONG = "1234567890123456789012345678901.50"
NUMBERS = {
    "1234567.5": ["1,234,567.5", "1.234.567,5", "1 234 567,5", "12,34,567.5", "1'234'567.5"],
    "4904.94": ["4.904,94", "€ 4.904,94", "4.904,94 EUR", "RM4,904.94", "4\u202f904,94 zł"],
    "12500.00": ["12,500.00", "$12,500.00", "12500.00", "+12,500.00 dollars"],
    "-1234.50": ["(1,234.50)", "USD (1,234.50)", "($1,234.50)", "1.234,50-", "−$1,234.50"],
    "-500": ["(500)", "-RM 500"],
    "500": ["500,-", "Rs.500", "five hundred", "5e2", "٥٠٠", "5 hundred"],
    "5000": ["5k", "5K", "5 thousand", "€5 Tsd.", "5,000"],
    "5000000": ["5 million", "5 MIO", "5 Mio. €", "$5m", "5M", "50 lakh", "500万", "5 millones"],
    "1500000000": ["1.5bn", "1,5 Mrd.", "$1.5B", "1.5 billion"],
    "0.500": ["0,500", "0.500", "$.500"],
    LONG: ["1,234,567,890,123,456,789,012,345,678,901.50"],
}


@pytest.mark.parametrize("kind", [NUMBER, Decimal])
def test_a_number_keeps_its_sign_its_size_and_its_scale(kind):
    for number, spellings in NUMBERS.items():
        for spelling in spellings:
            found = meanings(spelling, kind)
            is_valid_as_it_is = kind is Decimal and found == [spelling]
            assert found == [number] or (is_valid_as_it_is and Decimal(*found) == Decimal(number))


@pytest.mark.parametrize("text", ["1,2,3", "12 apples", "10-20", "5 to 10", "A-1002", "5²", "o"])
def test_what_is_no_number_has_no_reading(text):
    assert meanings(text, NUMBER) == []


@pytest.mark.parametrize(
    ("wanted", "conventions", "expected"),
    [
        ("1.200", given(), ["1.200", "1200"]),
        ("1.200", given(locale="de-DE"), ["1200"]),
        ("1.200", given("Total 4.904,94", locale="en_US"), ["1.200"]),
        ("1.200", given("Porto 4,90 €"), ["1200"]),
        ("1.200", given("Weight 1.200, price 12.50"), ["1.200"]),
        ("1.200", given("Am 07.05.2014 um 10.30 Uhr"), ["1.200", "1200"]),
        ("1.200", given('{"price": 12.50}'), ["1.200", "1200"]),
        ("1.200", given("$4.50 or 4,10 €"), ["1.200", "1200"]),
        ("1,200", given(), ["1200"]),
        ("1,200", given(locale="fr"), ["1.200"]),
        ("1,200", given("Summe 4.904,94"), ["1.200"]),
        ("1,200", given("Seats 12,14"), ["1.200", "1200"]),
        ("1.5", given(locale="de-DE"), ["1.5"]),
        ("1,234.50", given("Total USD (1,234.50)"), ["-1234.50"]),
        ("1,200", given("Net loss: ($1,200)"), ["-1200"]),
        ("1,200", given("The laptop ($1,200) broke"), ["1200"]),
        ("1,200", given("1,300 USD (1,200)"), ["1200"]),
        ("1,200", given("Sales: 1,200, costs: (1,200)"), ["1200"]),
        ("5 m", given(), ["5", "5000000"]),
        ("2 Billionen", given(), ["2000000000000"]),
        ("1 Billion", given(locale="de"), ["1000000000000"]),
    ],
)
def test_the_locale_or_the_text_settles_an_amount(wanted, conventions, expected):
    assert meanings(wanted, NUMBER, conventions) == expected


def test_a_json_fraction_is_an_integer_only_as_a_copy_of_the_text():
    integer, wanted = {"type": "integer"}, Decimal("2.125")
    assert meanings(wanted, integer, given("17 / 8", locale="de")) == []
    assert meanings(wanted, integer, given("2.125 Stück")) == []
    assert meanings(wanted, integer, given("2.125 Stück zu 4,50 €")) == ["2125"]


@pytest.mark.parametrize(
    ("wanted", "conventions", "expected"),
    [
        ("03/04/2024", given(), ["2024-03-04", "2024-04-03"]),
        ("03/04/2024", given(locale="en-US"), ["2024-03-04"]),
        ("03/04/2024", given("Sent 12/25/2018", locale="en-GB"), ["2024-04-03"]),
        ("03/04/2024", given("Sent 25/12/2018"), ["2024-04-03"]),
        ("03/04/2024", given("Sent 12/25/2018, today is 2024-05-01"), ["2024-03-04"]),
        ("03/04/2024", given("25/12/2018 or 12/25/2018"), ["2024-03-04", "2024-04-03"]),
        ("03/04/2024", given("Sort code 20-12-45"), ["2024-03-04", "2024-04-03"]),
        ("25/12/2018", given(locale="en-US"), ["2018-12-25"]),
        ("07.05.2014", given(), ["2014-05-07"]),
        ("7. 5. 14", given(), ["2014-05-07"]),
        ("12-01-19", given(), ["2012-01-19", "2019-01-12", "2019-12-01"]),
        ("12/01/19", given(locale="ja"), ["2012-01-19"]),
        ("27/06/18", given(), ["2018-06-27"]),
        ("27/06/18", given("領収書"), ["2018-06-27", "2027-06-18"]),
        ("14-Mar-24", given(), ["2024-03-14"]),
        ("5 May 55", given(), ["1955-05-05", "2055-05-05"]),
        ("2024年3月14日", given(), ["2024-03-14"]),
        ("14 marca 2024", given(locale="pl-PL"), ["2024-03-14"]),
        *((it, given(), []) for it in ("03 04 2024", "31/02/2024", "14 March", "next week")),
    ],
)
def test_the_locale_the_spelling_or_other_dates_settle_the_order(wanted, conventions, expected):
    assert meanings(wanted, DATE, conventions) == expected


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("2027-07-05 3pm ET", ["2027-07-05T15:00:00-04:00"]),
        ("2027-01-05 3pm ET", ["2027-01-05T15:00:00-05:00"]),
        ("23 July 2024 14:32 ET", ["2024-07-23T14:32:00-04:00"]),
        ("23 July 2024 14:32 Pacific Time", ["2024-07-23T14:32:00-07:00"]),
        ("2027-01-05 3pm (PST)", ["2027-01-05T15:00:00-08:00"]),
        ("2024-07-01 09:00 Europe/Berlin", ["2024-07-01T09:00:00+02:00"]),
        ("2024-07-01 09:00 GMT+2", ["2024-07-01T09:00:00+02:00"]),
        ("Thu, 14 Mar 2024 09:00:00 -0500", ["2024-03-14T09:00:00-05:00"]),
        ("2024-03-14 09:00:00.123456789 UTC", ["2024-03-14T09:00:00.123456789Z"]),
        ("2024-11-03 1:30 am ET", ["2024-11-03T01:30:00-04:00", "2024-11-03T01:30:00-05:00"]),
        (
            "23 Nov 2024 14:32 IST",
            [f"2024-11-23T14:32:00+0{it}" for it in ("1:00", "2:00", "5:30")],
        ),
        ("14 March 2024 10:00 GST", []),
        ("14 March 2024 10:00-11:00", []),
        ("14 March 2024 3pm-5pm", []),
    ],
)
def test_a_named_zone_gives_its_offset_on_that_day(wanted, expected):
    assert meanings(wanted, ZONED) == meanings(wanted, ANY_ZONE) == expected


def test_a_zone_comes_only_from_timezone_and_only_where_one_is_demanded():
    wanted, india = "25/12/2018 8:13:39 PM", given(timezone="Asia/Kolkata")
    assert meanings(wanted, ZONED) == meanings("3:30 pm", formatted("time")) == []
    assert meanings(wanted, ZONED, india) == ["2018-12-25T20:13:39+05:30"]
    assert meanings(f"{wanted} IST", ZONED, india) == ["2018-12-25T20:13:39+05:30"]
    assert meanings(wanted, ANY_ZONE, india) == ["2018-12-25T20:13:39"]
    assert meanings("3:30 pm", formatted("iso-time"), india) == ["15:30:00"]
    summer = given("On 1 July 2024", timezone="Europe/Berlin")
    assert meanings("3:30 pm", formatted("time"), summer) == ["15:30:00+02:00"]


def test_a_naive_time_drops_only_a_z_that_the_conversation_lacks():
    assert meanings("2025-03-04T09:30:00Z", NAIVE, given("At 09:30")) == ["2025-03-04T09:30:00"]
    assert meanings("2025-03-04T09:30:00Z", NAIVE, given("At 09:30 UTC")) == []
    assert meanings("2025-03-04T09:30:00+01:00", NAIVE, given("At 09:30")) == []


def test_a_locale_corrects_a_valid_value_that_misreads_the_conversation():
    text = "Am 03/04/2024 kamen 1.200 Stück, am 05/06/2024 und am 06/05/2024 keine."
    german = given(text, locale="de-DE")
    assert localized(Decimal("1.200"), german) == 1200
    assert localized("2024-03-04T10:00:00", german) == "2024-04-03T10:00:00"
    for value in (Decimal("1.250"), Decimal("1.2"), "2024-04-03", "2024-05-06", "Stück", None):
        assert localized(value, german) == value
    assert localized("2024-03-04", given(text)) == "2024-03-04"
    assert localized(Decimal("1.200"), given('{"kg": 1.200}', locale="de")) == Decimal("1.200")


def test_two_spellings_of_one_meaning():
    for pair in [
        ("New-York", "new_york"),
        ("5 km", 5),
        (None, ""),
        ("Yes", True),
        (Decimal("5.00"), 5),
        (Decimal("0.10"), 0.1),
        ("12,500.00", "12500.00"),
        ("14 March 2024", "2024-03-14"),
        ({"a": ["1,200"]}, {"a": [1200]}),
    ]:
        assert is_same(*pair, given()), pair
    for pair in [
        *((it, 5) for it in (-5, "5 million", "5k", "5 MIO", "5 m", "5 dozen", "(5)", "5 or 6")),
        (10**30 + 1, 10**30),
        (Decimal("2.5"), 25),
        (True, 1),
        ("1.200", Decimal("1.200")),
        ("1-2", "12"),
        ("007", "7"),
        ("C++", "C"),
        ("03/04/2024", "2024-03-04"),
        ("2024-03-14T09:00:00", "2024-03-14T09:00:00Z"),
        ([1, 2], [1]),
    ]:
        assert not is_same(*pair, given()), pair


@pytest.mark.parametrize(
    ("value", "holding", "lacking"),
    [
        (640, ["six hundred and forty", "640.00", "$640.", "640km", "RM640"], ["6400", "1,640"]),
        (640, ["1,2,640", "sechshundertvierzig", "需要640个"], ["A640", "0.640", "640.5"]),
        (5_000_000, ["5 million", "5M", "5 000 000", "five million"], ["5", "5 miles"]),
        (Decimal("0.15"), ["15%", "0,15"], ["15"]),
        (1e-9, ["1e-9", "1.0E-09 C"], ["1e9", "1-9"]),
        (-18, ["minus eighteen", "-18"], ["180"]),
        ("1,250.00", ["1250"], ["125"]),
        (
            "2024-03-14",
            ["DATE:14/03/24", "March 14th", "14. März 2024", "3月14日"],
            ["14 May 2024"],
        ),
        ("2024-03-14T16:00:00", ["14 March, 4pm", "tomorrow at 4", "16.00"], ["14 March, 3pm"]),
        ("16:00", ["TIME:16:00", "4 p.m.", "16h00", "16 Uhr"], ["16", "04:00"]),
        ("new_york", ["NEW YORK", "New-York's", "newyork"], ["New Yorker", "renew York"]),
        ("NOK", ["nok", "Norwegian kroner"], ["Nokia"]),
        ("C++", ["in c++."], ["in C."]),
        ("東京", ["明日東京へ"], ["京都"]),
        ("", [], ["", "a b"]),
    ],
)
def test_a_value_is_mentioned_in_any_spelling(value, holding, lacking):
    found = [text for text in holding + lacking if is_mentioned(value, given(text))]
    assert found == holding


@pytest.mark.parametrize(
    ("name", "value"),
    [("locale", "klingon"), ("locale", "../x"), ("timezone", "Berlin"), ("timezone", "Europe")],
)
def test_a_bad_name_is_refused_at_once(name, value):
    with pytest.raises(InvalidRequestError, match=f"{name}='{value}' is not valid.*such as"):
        parse_options(Options, {name: value})
