import csv
import io
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal, NewType

import pytest

import adryad as ad


@pytest.fixture
def saved(tmp_path):
    def save(text, name="in.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def fails(dataset, *words):
    with pytest.raises(ad.JobFailed) as caught:
        list(dataset)
    assert isinstance(caught.value.__cause__, ad.DataError)
    assert all(word in str(caught.value) for word in words), caught.value


def plain(text, **options):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline=""), **options))


def cells_in(folder):
    parts = [part.read_bytes().decode() for part in sorted(folder.glob("part*"))]
    return [row for part in parts for row in plain(part)]


@pytest.mark.parametrize(
    "text",
    ['\ufeffa,b\r\n"x\r\n,""",é\r\n5",😀', 'a,b\r"\r",1\r\r2,"\n"\r', 'a,b\n",\n",",\n"\n\ufeff,"\n"\n'],
)
def test_every_split_size(saved, text):
    path = saved(text)
    for size in range(1, path.stat().st_size + 1):
        assert list(ad.read_csv(path, split_size=size)) == plain(text), size


def test_splits_below_a_title_and_with_padding(saved):
    path = saved('Sales\n\na, b\n1, "x,\ny"\n2, ", "\n')
    for size in (1, 2, 3, 7, 100):
        assert list(ad.read_csv(path, split_size=size)) == [{"a": "1", "b": "x,\ny"}, {"a": "2", "b": ", "}]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_encodings(saved, encoding):
    text = 'a,b\r\né,"x\ny"\r\n3,4'
    assert list(ad.read_csv(saved(text, encoding=encoding), encoding=encoding, split_size=1)) == plain(text)


def test_random_files_match_the_csv_module(saved, tmp_path):
    rng, expected = random.Random(5), []

    def cell():
        text = "".join(rng.choices(['"', ",", "\n", "\r", "\r\n", "é", "x", " "], k=rng.randrange(5)))
        bare = not text.startswith('"') and not set(text) & set(",\r\n")
        return text if bare and rng.random() < 0.8 else '"' + text.replace('"', '""') + '"'

    for number in range(12):
        end = rng.choice(["\n", "\r\n", "\r"])
        text = end.join(["a,b", *(f"{cell()},{cell()}" for _ in range(25))]) + rng.choice([end, ""])
        saved(text, f"{number:02}.csv")
        expected += [row for row in plain(text) if "".join(row.values()).strip()]
    for size in (11, 37, 10**6):
        assert list(ad.read_csv(tmp_path, split_size=size)) == expected


CLEAN = [{"name": "Ann", "code": "007"}, {"name": "Bo", "code": "1.50"}]


@pytest.mark.parametrize(
    "text",
    [
        "name,code\nAnn,007\nBo,1.50",
        "name;code\nAnn;007\nBo;1.50\n",
        "name\tcode\nAnn\t007\nBo\t1.50\n",
        "sep=;\nname;code\nAnn;007\nBo;1.50\n",
        "name, code\nAnn, 007\nBo, 1.50\n",
        "Staff,\n,\nname,code\nAnn,007\n,\n\nBo,1.50\n",
        "Staff\nname,code,,\nAnn,007,,\nBo,1.50,,\n",
        pytest.param("\n,\n" * 300 + "name,code\nAnn,007\nBo,1.50\n", id="many blank rows"),
    ],
)
def test_as_people_save_it(saved, text):
    assert list(ad.read_csv(saved(text))) == CLEAN
    assert list(ad.read_csv(saved(text), schema={"name": str, "code": str})) == CLEAN


@dataclass
class Item:
    unit_price: float = 0.0
    tags: list[str] = field(default_factory=list)


def test_schema_matches_headers_and_fills_defaults(saved):
    assert list(ad.read_csv(saved("x, Unit Price \na,1.5\nb,\n"), schema=Item)) == [Item(1.5), Item()]
    fails(ad.read_csv(saved("x,y\n1,2\n"), schema=Item), "no column is named 'unit_price'")


def test_header_and_columns(saved):
    path = saved("1,2\n3,4\n")
    assert list(ad.read_csv(path, header=False)) == [{0: "1", 1: "2"}, {0: "3", 1: "4"}]
    assert list(ad.read_csv(path, header=["a", "b"], columns=["b"], skip_rows=1)) == [{"b": "4"}]
    assert list(ad.read_csv(saved(""))) == list(ad.read_csv(saved("a,b\n"))) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a,b\n"1\n",2\n3\n', ["line 4", "column 2", "Quote cells"]),
        ("a,b\n1,2\n3,4,5\n", ["line 3", "column 3"]),
        ("a,b,a\n1,2,3\n", ["line 1", "column 3", "repeated", "header="]),
        ('a,b\n1,"2\n3,4\n', ["line 2", "quote"]),
        ('a,"b\n1,2\n3,4\n', ["line 1", "quote"]),
        ("name\nAnn\nLee, Bo\n", ["line 3"]),
        ("a,b;c\n1,2;3\n", ["delimiter="]),
    ],
)
def test_faults_are_named(saved, text, words):
    for size in (3, None):
        fails(ad.read_csv(saved(text), split_size=size), "in.csv", *words)


def test_a_record_is_not_taken_for_the_header(saved):
    fails(ad.read_csv(saved("key,value\nx,y\nname,Bo\nz,w\n"), columns=["name"]), "no column")


def test_bad_bytes(saved):
    fails(ad.read_csv(saved("a,b\n1,2\né,3\n", encoding="cp1252")), "in.csv", "line 3", "encoding=")


SPELLED = [
    (int, "1,200", 1200),
    (int, "12.0", 12),
    (int, "(5)", -5),
    (NewType("Id", int), "7", 7),
    (float, "1.234,5", 1234.5),
    (float, "$1,234.50", 1234.5),
    (float, "5%", 0.05),
    (float | None, "N/A", None),
    (str | None, "N/A", "N/A"),
    (Decimal, "\uff11\uff12\uff0e\uff15", Decimal("12.5")),
    (Decimal, "\u0661\u0662", Decimal(12)),
    (bool, "Yes", True),
    (date, "25/12/2026", date(2026, 12, 25)),
    (date, "3 Apr 2026", date(2026, 4, 3)),
    (date, "2026/04/03", date(2026, 4, 3)),
    (datetime, "2026-04-03 12:00 UTC+3", datetime(2026, 4, 3, 9, tzinfo=UTC)),
    (time, "1:30 PM", time(13, 30)),
    (list[int], "[1, 2]", [1, 2]),
    (Literal["a", "b"], "a", "a"),
    (int | str, "x", "x"),
]


def test_spellings(saved):
    schema = {f"c{place}": kind for place, (kind, _, _) in enumerate(SPELLED)}
    path = saved(",".join(schema) + "\n" + ",".join(f'"{text}"' for _, text, _ in SPELLED))
    (record,) = ad.read_csv(path, schema=schema)
    assert list(record.values()) == [value for _, _, value in SPELLED]


@pytest.mark.parametrize(
    ("kind", "text", "options", "cure"),
    [
        (date, "03/04/2026", {}, "date_order="),
        (date, "010226", {}, "date_order="),
        (date, "12/25/2026", {"date_order": "dmy"}, "date_order="),
        (date, "46095", {}, "format the column"),
        (float, "1.234", {}, "decimal="),
        (int, "1.5", {}, "float"),
        (int, "", {}, "| None"),
        (int, "n/a", {}, "| None"),
        (int, "--5", {}, "sign"),
        (list[str], "abc", {}, "array"),
    ],
)
def test_doubtful_cells_are_refused(saved, kind, text, options, cure):
    dataset = ad.read_csv(saved(f"a;b\nx;{text}\n"), schema={"b": kind}, **options)
    fails(dataset, "in.csv", "line 2", "column 2 (b)", cure)


def test_options_settle_doubts(saved):
    path, schema = saved("a;b\n03/04/2026;1.234\n"), {"a": date, "b": float}
    assert list(ad.read_csv(path, schema=schema, date_order="dmy", decimal=",")) == [
        {"a": date(2026, 4, 3), "b": 1234}
    ]


FORMULAS = ["=1+1", " =A1", "@SUM(A1)", "+cmd|' /C x'!A0", "-SUM" + " " * 20 + "(1)", "'=1"]
HARMLESS = ["-5", "+1 (555) 123-4567", "@ann", "-1.5e3", "a=b", "'tis", "- wow!"]


def test_formula_guard(tmp_path, capfd):
    records = [{"a": text} for text in FORMULAS + HARMLESS]
    ad.from_iterable(records).write_csv(tmp_path / "safe")
    assert f"guarded {len(FORMULAS)} cell" in capfd.readouterr().err
    assert [row["a"] for row in cells_in(tmp_path / "safe")] == [f"'{text}" for text in FORMULAS] + HARMLESS
    ad.from_iterable(records).write_csv(tmp_path / "raw", guard_formulas=False)
    assert cells_in(tmp_path / "raw") == records
    assert list(ad.read_csv(tmp_path / "safe")) == list(ad.read_csv(tmp_path / "raw")) == records


@pytest.mark.parametrize(
    "options", [{}, {"header": False}, {"delimiter": ";"}, {"delimiter": " "}, {"compression": "gzip"}]
)
@pytest.mark.parametrize("names", [["sep=;"], ["", "=x", " y"]])
def test_own_output_comes_back(tmp_path, options, names):
    texts = ["", " ", "a\rb", "a\r\nb", '"', ",;\t", "=1", "''=1", "007", "é\0", ""]
    records = [dict.fromkeys(names, text) for text in texts]
    ad.from_iterable(records).write_csv(tmp_path / "out", **options)
    assert list(ad.read_csv(tmp_path / "out")) == records
    assert list(ad.read_csv(tmp_path / "out", split_size=29)) == records


def test_own_typed_output_comes_back(tmp_path):
    values = [1.234, 10**30, Decimal("1.230"), date(2026, 4, 3), timedelta(-1, 5), ["a"], b"\xff", False]
    record = {f"c{place}": value for place, value in enumerate(values)}
    ad.from_iterable([record]).write_csv(tmp_path / "out", delimiter=";")
    schema = {name: type(value) for name, value in record.items()}
    assert list(ad.read_csv(tmp_path / "out", schema=schema)) == [record]


@pytest.mark.parametrize("header", [True, False])
def test_records_whose_fields_differ(tmp_path, header):
    records = [{}, {"a": "=1"}, {"b": "2", "a": "3"}, {"c": "4"}] * 3
    ad.from_iterable(records).write_csv(tmp_path / "out", header=header)
    assert list(ad.read_csv(tmp_path / "out")) == [dict.fromkeys("abc", "") | each for each in records]


@pytest.mark.parametrize("options", [{}, {"header": False}, {"schema": {"a": int}}])
def test_empty_dataset(tmp_path, options):
    ad.from_iterable([]).write_csv(tmp_path / "out", **options)
    assert list(ad.read_csv(tmp_path / "out")) == []


def test_writing_refuses_to_lose_data(tmp_path):
    with pytest.raises(ad.JobFailed, match="'b', which is not in the schema"):
        ad.from_iterable([{"a": 1, "b": 2}]).write_csv(tmp_path / "out", schema={"a": int})
    with pytest.raises(ad.JobFailed, match="encoding="):
        ad.from_iterable([{"a": "😀"}]).write_csv(tmp_path / "out", encoding="cp1252")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("header", [True, False])
def test_records_with_no_columns_are_kept(tmp_path, header):
    ad.from_iterable([{}] * 3).write_csv(tmp_path / "b", header=header)
    assert list(ad.read_csv(tmp_path / "b")) == [{}] * 3
