import datetime

import pytest
from pydantic import BaseModel

from strictcall import InvalidRequestError, read_pairs


class Order(BaseModel):
    code: str
    unit_price: float
    day: datetime.date | None = None
    paid: bool = False


PAIRS = [
    ("Café, 2", {"code": "007", "unit_price": 1234.5, "day": "2024-03-25", "paid": True}),
    ("Tea", {"code": "8", "unit_price": 2, "paid": False}),
]
CLEAN = 'input,code,unit_price,day,paid\n"Café, 2",007,1234.5,2024-03-25,true\nTea,8,2,,false\n'
GERMAN = "Input;Code;Unit price;Day;Paid\nCafé, 2;007;1.234,50;25.03.2024;TRUE\nTea;8;2;;FALSE\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", name="cases.csv", kind=Order, **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_pairs(tmp_path / name, kind, **options)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("Our cases,,,,\n,,,,\n" + CLEAN + ",,,,\n\n", "utf-8"),
        (CLEAN.replace("\n", ",,\n"), "utf-8"),
        (CLEAN.replace("1234.5,2024-03-25", '"1,234.50",3/25/2024'), "utf-8"),
        ("sep=;\n" + GERMAN, "utf-8"),
        (GERMAN.replace(";", "\t"), "utf-16"),
    ],
)
def test_as_spreadsheets_save_it(read, text, encoding):
    assert read(text, encoding) == PAIRS


def test_a_date_in_doubt_needs_a_locale(read):
    text = CLEAN.replace("2024-03-25", "01/02/2024")
    with pytest.raises(InvalidRequestError, match=r"line 2: '01/02/2024'.*locale"):
        read(text)
    assert read(text, locale="en-GB")[0][1]["day"] == "2024-02-01"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1234.5", "dear"), "line 2: 'dear' in the column 'unit_price'"),
        (CLEAN.replace('"', ""), "line 2: it has more cells"),
        (CLEAN.replace("Tea", ""), "line 3: the column 'input' is empty"),
        ("input,code,unit_price\n", "holds no pair"),
    ],
)
def test_a_fault_is_named(read, text, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(text)


def test_json_lines(read):
    text = '{"input": "a", "answer": 1}\n\n{"text": "b", "label": 2}\n'
    assert read(text, name="cases.jsonl", kind=int) == [("a", 1), ("b", 2)]


def test_a_json_list(read):
    text = '[\n  {"input": "a", "answer": 1},\n  ["b", 2]\n]'
    assert read(text, name="cases.json", kind=int) == [("a", 1), ("b", 2)]
    assert read('["a", 1]', name="cases.jsonl", kind=int) == [("a", 1)]
    with pytest.raises(InvalidRequestError, match="item 2: the answer is not valid"):
        read(text.replace("2", "null"), name="cases.json", kind=int)


def test_json_lines_are_not_taken_for_a_table(read):
    with pytest.raises(InvalidRequestError, match="line 1: each line must be one JSON object"):
        read('# cases\n{"input": "a", "answer": 1}\n', name="cases.jsonl", kind=int)


def test_the_rows_of_one_input_make_a_list(read):
    pairs = read("input,code,unit_price\na,x,1\na,y,2\nb,,\n", kind=list[Order])
    assert [(given, [it["code"] for it in items]) for given, items in pairs] == [
        ("a", ["x", "y"]),
        ("b", []),
    ]


def test_empty_cells_of_an_optional_object(read):
    class Mail(BaseModel):
        order: Order | None

    pairs = read("input,order.code,order.unit_price\na,x,1\nb,,\n", kind=Mail)
    assert pairs == [("a", {"order": {"code": "x", "unit_price": 1}}), ("b", {"order": None})]
