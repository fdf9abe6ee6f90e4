import json
import math
from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import adryad as ad

Pair = namedtuple("Pair", "a b")


@dataclass
class Event:
    _id: int
    day: date
    note: str | None = None


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "in.jsonl").write_bytes(text.encode(encoding))
        return tmp_path / "in.jsonl"

    return save


def test_every_split_size(saved):
    text = '\ufeff{"é":1}\r\n\n"😀\u2028"\r[2]\n \nnull'
    expected = [{"é": 1}, "😀\u2028", [2], None]
    for size in range(1, len(text.encode()) + 1):
        assert list(ad.read_jsonl(saved(text), split_size=size)) == expected, size
    assert list(ad.read_jsonl(saved(text[1:], "utf-16"), encoding="utf-16", split_size=1)) == expected


@pytest.mark.parametrize("bad", ['{"a":', "1 2", '{"a":1},', "// note"])
@pytest.mark.parametrize("size", [3, None])
def test_a_bad_line_is_named(saved, bad, size):
    with pytest.raises(ad.JobFailed, match=r"in\.jsonl, line 4: not valid JSON at column \d"):
        list(ad.read_jsonl(saved(f"1\n\n2\r\n{bad}\n3\n"), split_size=size))


@pytest.mark.parametrize(
    "value", [math.nan, [None, -math.inf], 2**64, -(2**63) - 1, 10**40 + 1, "\ud800", "\\\udc00 null", "007"]
)
def test_awkward_values_are_exact(tmp_path, value):
    records = [{"a": value, "b": None}, value]
    ad.from_iterable(records).write_jsonl(tmp_path / "out")
    parts = sorted((tmp_path / "out").glob("part*"))
    assert repr([json.loads(line) for part in parts for line in part.read_bytes().splitlines()]) == repr(
        records
    )
    assert repr(list(ad.read_jsonl(tmp_path / "out"))) == repr(records)


def test_schema_and_columns(saved):
    path = saved('{"_id":"007","day":"03/04/2026","other":1}\n')
    assert list(ad.read_jsonl(path, schema=Event, date_order="dmy")) == [Event(7, date(2026, 4, 3))]
    assert list(ad.read_jsonl(path, columns=["_id", "note"])) == [{"_id": "007", "note": None}]
    assert list(ad.read_jsonl(path, schema={"other": lambda n: n + 1})) == [{"other": 2}]
    with pytest.raises(ad.UsageError, match="a type"):
        ad.read_jsonl(path, schema={"other": "int"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"_id":1,"day":"03/04/2026"}', "'day'.*date_order="),
        ('{"_id":1.5,"day":"2026-04-03"}', "'_id'.*type"),
        ('{"day":"2026-04-03"}', "'_id'.*None"),
        ("[1]", "not a JSON object"),
    ],
)
def test_schema_faults_are_named(saved, line, words):
    with pytest.raises(ad.JobFailed, match=rf"in\.jsonl, line 2: .*{words}"):
        list(ad.read_jsonl(saved(f"\n{line}\n"), schema=Event))


def test_typed_output_comes_back(tmp_path):
    values = [Decimal("1.230"), datetime(2026, 4, 3, 1), timedelta(1, 5), b"\xff", UUID(int=1), {1}, (1, 2)]
    record = {f"c{place}": value for place, value in enumerate(values)}
    ad.from_iterable([record]).write_jsonl(tmp_path / "a")
    assert list(ad.read_jsonl(tmp_path / "a", schema={k: type(v) for k, v in record.items()})) == [record]
    events = [Event(1, date(2026, 4, 3)), Event(2, date(2026, 4, 3), "x")]
    ad.from_iterable(events).write_jsonl(tmp_path / "b")
    assert list(ad.read_jsonl(tmp_path / "b", schema=Event)) == events


def test_tuples_get_names(tmp_path):
    ad.from_iterable([Pair(1, 2), 3] * 20).write_jsonl(tmp_path / "a")
    assert list(ad.read_jsonl(tmp_path / "a")) == [{"a": 1, "b": 2}, 3] * 20
    ad.from_iterable([(1, 2), Pair(1, 2)] * 20).write_jsonl(tmp_path / "b", schema={"a": int, "b": int})
    assert list(ad.read_jsonl(tmp_path / "b")) == [{"a": 1, "b": 2}] * 40


@pytest.mark.parametrize(
    ("record", "schema", "words"),
    [
        ({"a": 1, "b": 2}, {"a": int}, "not in the schema"),
        (1j, None, "write_table"),
        ({(1, 2): 3}, None, "write_table"),
    ],
)
def test_writing_refuses_to_lose_data(tmp_path, record, schema, words):
    with pytest.raises(ad.JobFailed, match=words):
        ad.from_iterable([record]).write_jsonl(tmp_path / "out", schema=schema)


def test_decimals_keep_every_digit(saved):
    path = saved('\n{"a":12345678901234567.89,"b":0.1}\n')
    assert list(ad.read_jsonl(path, schema={"a": Decimal, "b": float})) == [
        {"a": Decimal("12345678901234567.89"), "b": 0.1}
    ]


@dataclass
class Visit:
    at: datetime | None
    ids: tuple[int, float] = (0, 0)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[datetime], '[20260301, "20260302"]', [datetime(2026, 3, 1), datetime(2026, 3, 2)]),
        (
            dict[str, list[Decimal]],
            '{"a": [0.1000000000000000001]}',
            {"a": [Decimal("0.1000000000000000001")]},
        ),
        (list[Visit], '[{"at": 20260301, "ids": ["7", 1e20]}]', [Visit(datetime(2026, 3, 1), (7, 1e20))]),
        (list[int | datetime], "[20260301]", [20260301]),
        (list[int], "[9007199254740993.0]", [9007199254740993]),
    ],
)
def test_nested_numbers_are_read_as_top_level_ones_are(saved, kind, text, value):
    assert ad.read_jsonl(saved(f'{{"v": {text}}}\n'), schema={"v": kind}).collect() == [{"v": value}]


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        (list[int], "[1.23457E+15]", "rounded away"),
        (dict[str, int | None], '{"id": "1.23457E+15"}', "rounded away"),
        (Visit, '{"at": 45000}', "it is a number"),
    ],
)
def test_nested_numbers_are_not_guessed_at(saved, kind, text, words):
    with pytest.raises(ad.JobFailed, match=words):
        ad.read_jsonl(saved(f'{{"v": {text}}}\n'), schema={"v": kind}).collect()
