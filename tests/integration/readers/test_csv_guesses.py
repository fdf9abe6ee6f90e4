"""What `read_csv` finds out for itself, and what it refuses to guess."""

import csv
import io
import json
import random
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

import adryad as ad


@pytest.fixture(scope="module", autouse=True)
def columnar():
    with ad.local(workers=2, columnar=True):
        yield


@pytest.fixture
def saved(tmp_path):
    def save(text, name="in.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def both_ways(path, **options):
    """Whole and in pieces, as rows and as columns."""
    for size in (None, 7 if path.stat().st_size < 200 else path.stat().st_size // 7):
        source = ad.read_csv(path, split_size=size, **options)
        yield source
        yield source.filter(~ad.col().is_none())


def gives(path, expected, **options):
    for dataset in both_ways(path, **options):
        assert dataset.collect() == expected
    assert "SQL for" in dataset.explain() or options.get("schema") == {"v": Decimal}


def fails(dataset, *words):
    with pytest.raises(ad.JobFailed) as caught:
        dataset.collect()
    assert all(word in str(caught.value.__cause__) for word in words), caught.value


def column(cells):
    return "k\tv\n" + "".join(f"x\t{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        (float, ["1.234"] * 300 + ["2,5"], [1234.0] * 300 + [2.5]),
        (float, ["1.234"] * 300 + ["2.5", "1,234"], [1.234] * 300 + [2.5, 1234.0]),
        (Decimal, ["1.234", "1.234.567", "7"], [1234, 1234567, 7]),
        (int, ["1.000", "12.500"], [1000, 12500]),
        (date, ["03/04/2026"] * 80 + ["04/25/2026"], [date(2026, 3, 4)] * 80 + [date(2026, 4, 25)]),
        (
            date,
            ["25.04.2026", "2026-01-02", "3.4.2026"],
            [date(2026, 4, 25), date(2026, 1, 2), date(2026, 4, 3)],
        ),
    ],
)
def test_one_cell_decides_for_its_column(saved, kind, cells, values):
    expected = [{"v": value} for value in values]
    gives(saved(column(cells)), expected, schema={"v": kind})
    lines = saved("".join(json.dumps({"v": cell}) + "\n" for cell in cells), "in.jsonl")
    assert ad.read_jsonl(lines, schema={"v": kind}, split_size=500).collect() == expected


@pytest.mark.parametrize(
    ("kind", "cells", "cure"),
    [
        (float, ["2,5", *"123", "2.5"], "decimal="),
        (float, ["2.5", *"123", "2,5"], "decimal="),
        (date, ["25/04/2026", *["2026-01-01"] * 3, "04/25/2026"], "date_order="),
    ],
)
def test_a_column_that_contradicts_itself(saved, kind, cells, cure):
    for dataset in both_ways(saved(column(cells)), schema={"v": kind}):
        fails(dataset, "line 6", "contradicts", "line 2", cure)


def test_a_comma_far_below_points_is_refused_and_far_below_whole_numbers_is_read(saved):
    rows = "k\tv\n" + f"{'x' * 999}\t7\n" * 1100
    gives(saved(f"{rows}x\t2,5\n"), [{"v": 7}] * 1100 + [{"v": 2.5}], schema={"v": float})
    fails(ad.read_csv(saved(f"{rows}x\t2,5\nx\t1.234\n"), schema={"v": float}), "decimal=")


def test_commas_in_other_columns_and_files_put_points_in_doubt(saved, tmp_path):
    both = ad.read_csv(saved("v\tw\n1.234\t2,5\n", "both.tsv"), schema={"v": float, "w": float})
    fails(both.map(ad.col("v")), "decimal=")
    saved(column(["1.234"]), "1.txt"), saved(column(["2,5"]), "2.txt")
    fails(ad.read_csv(tmp_path / "*.txt", schema={"v": float}), "1.txt", "decimal=")


def read_or_refused(reader, path, kind, bad):
    return reader(path, schema={"v": kind}, on_error=ad.Quarantine(bad)).map(lambda row: row["v"]).collect()


@pytest.mark.parametrize(
    ("kind", "good", "refused"),
    [
        (
            datetime,
            {"2026-03-01 14.30": datetime(2026, 3, 1, 14, 30), "202603011430": datetime(2026, 3, 1, 14, 30)},
            [
                "1712121212345",
                "2026-03-01 14:30.5",
                "2026-03-01 14.5",
                "2026-03-01+02:00",
                "25/03/2026 14-15",
            ],
        ),
        (time, {"14.30": time(14, 30), "2.30.15 pm": time(14, 30, 15)}, ["0.25", "14,30", "14:00-15:00"]),
        (
            int,
            {"1e+05": 10**5, "1.234567890123456E+15": 1234567890123456},
            ["1.23457E+15", "4E+15", "1.23E+08"],
        ),
    ],
)
def test_numbers_do_not_become_other_times_or_ids(saved, tmp_path, kind, good, refused):
    path = saved(column([*good, *refused]))
    assert read_or_refused(ad.read_csv, path, kind, tmp_path / "bad") == list(good.values())


@pytest.mark.parametrize(
    ("kind", "good", "refused"),
    [
        (
            datetime,
            {"20260301": datetime(2026, 3, 1), "1712121212": datetime.fromtimestamp(1712121212, UTC)},
            ["1712121212345", "46095", "14.30", "2026030114"],
        ),
        (int, {"30.0": 30, "9007199254740993.0": 9007199254740993}, ["1.23457E+15", "2.5"]),
    ],
)
def test_numbers_in_json(saved, tmp_path, kind, good, refused):
    path = saved("".join(f'{{"v": {number}}}\n' for number in [*good, *refused]), "in.jsonl")
    assert read_or_refused(ad.read_jsonl, path, kind, tmp_path / "bad") == list(good.values())


@pytest.mark.parametrize(
    "lines",
    [
        ["genres", "Drama|War", "Comedy|Crime", "Action|Noir"],
        ["tag list", "a;b", "b;c", "d;e"],
        ["to", "a@x.org;b@x.org", "c@x.org", "d@x.org;e@x.org"],
        ["note", "plain", "a\tb", "x;y|z"],
    ],
)
def test_one_column(saved, lines):
    name, *cells = lines
    path, expected = saved("\r\n".join(lines)), [{name: cell} for cell in cells]
    assert ad.read_csv(path).collect() == ad.read_csv(path, schema={name: str}).collect() == expected
    assert ad.read_csv(path, header=["x"]).collect() == [{"x": line} for line in lines]


@pytest.mark.parametrize(
    ("text", "record"),
    [
        ("Sales\nregion,2024,2025\nEU,1,2\n", {"region": "EU", "2024": "1", "2025": "2"}),
        ("Sales\n\n10;20\n1;2\n", {"10": "1", "20": "2"}),
        ("Sales\n,a,b\nx,y,z\n", {"": "x", "a": "y", "b": "z"}),
        ("Sales,,\na,b,\n1,2,3\n", {"a": "1", "b": "2", "": "3"}),
        ("Sales\nshop;n\nOslo;3\n", {"shop": "Oslo", "n": "3"}),
        ("Sales of March 2026\nshop|city\nA|Oslo\n", {"shop": "A", "city": "Oslo"}),
        ('"a";"b, c"\n"x";"y, z"\n', {"a": "x", "b, c": "y, z"}),
        ("a,b\n1,2,\n", {"a": "1", "b": "2"}),
        ("a;b\n1,5;;\n", {"a": "1,5", "b": ""}),
    ],
)
def test_titles_and_trailing_delimiters(saved, text, record):
    gives(saved(text), [record])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("price\n1,5\n2,5\n", ["could be a title", "skip_rows="]),
        ("Favourite film genres\nDrama|War\nComedy|Crime\n", ["could be a title"]),
        ("name\nLee, Bo\nKim, Al\n", ["could be a title"]),
        ("a,b\n1,2\n3,4\nLee, Bo,\n", ["line 4", "ends with a delimiter"]),
        ("id,tags\n1,a|b\n2,c|d,x\n3,e|f\n4,g|h\n", ["line 3", "3 cells"]),
        ("a;b,c\n1;2,3\n4;5,6\n7,8\n", ["delimiter="]),
        ('id\tv\n1\t"Open\n2\tplain\n3\tdisc 12"\n', ["line 2", "quote=None"]),
        ("id\tv\n" + "1\tx\n" * 300 + '2\t"Open\n3\tdisc 12"\n', ["line 302", "quote=None"]),
        ("id,v\n" + "1,x\n" * 300 + '2,"say \\"hi\\""\n', ["line 302", "escape="]),
        ("Name of customer\nLee, Bo\nKim, Al\n", ["could be a title"]),
        ("Total amount paid\n1,5\n2,5\n", ["could be a title"]),
        ("a\tb\n" + "1\tx\n" * 300 + '"\tx\n2\tx\n"\tx\n', ["line 302", "quote=None"]),
        ("a|b|c\n" + "1|x|y\n" * 300 + '1|x|"y\n|x|y\n|x|y"\n', ["line 302", "quote=None"]),
    ],
    ids=range(13),
)
def test_doubts_name_their_cure(saved, text, words):
    whole, *_, in_pieces = both_ways(saved(text))
    fails(whole, *words)
    fails(in_pieces, *words)


def test_files_with_no_quoting(saved):
    cells = ['"Heroes" of old', '"Open', 'disc 12"', '"whole"']
    gives(saved(column(cells)), [{"k": "x", "v": cell} for cell in cells])
    path = saved(column(cells[1:3]))
    gives(path, [{"k": "x", "v": cell} for cell in cells[1:3]], quote=None)
    gives(path, [{"k": "x", "v": "Open\nx\tdisc 12"}], quote='"')


def random_rows(marks):
    rng = random.Random(marks)
    cells = [
        "x" + "".join(rng.choices([*marks, ",", "\n", "\r\n", "é"], k=rng.randrange(5))) for _ in range(80)
    ]
    return [["a", "b"], ['say "hi", then', "C:\\dir\\"], *zip(cells[::2], cells[1::2], strict=True)]


def test_sparks_escapes(saved):
    def written(cell):
        quoted = '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return quoted if set(cell) & set('",\r\n') else cell

    names, *rows = table = random_rows('"\\')
    path = saved("".join(",".join(map(written, row)) + "\n" for row in table))
    gives(path, expected := [dict(zip(names, row, strict=True)) for row in rows])
    assert ad.read_csv(path, escape="\\", split_size=11).collect() == expected
    gives(saved('a,b\n"C:\\dir\\",1\n'), [{"a": "C:\\dir\\", "b": "1"}])


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"quotechar": "'"}, {"quote": "'"}),
        ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE, "quotechar": None}, {"escape": "\\", "quote": None}),
    ],
)
def test_the_csv_modules_dialects(saved, written, options):
    names, *rows = table = random_rows("\"'\\")
    csv.writer(text := io.StringIO(), **written).writerows(table)
    gives(saved(text.getvalue()), [dict(zip(names, row, strict=True)) for row in rows], **options)


def test_marks_are_checked():
    for options in ({"quote": "''"}, {"escape": ","}, {"quote": False}):
        with pytest.raises(ad.UsageError, match="one ASCII sign"):
            ad.read_csv("in.csv", **options)


PIECES = {"README.txt": "These are the files, of\nMarch\n" * 9, "a.csv": "k,n\nx,1\n", "b.csv": "2,2\nz,3\n"}
JOINED = [{"k": "x", "n": "1"}, {"k": "2", "n": "2"}, {"k": "z", "n": "3"}]


def test_a_folder_with_a_readme_and_a_piece_with_no_header(saved, tmp_path):
    for name, text in PIECES.items():
        saved(text, name)
    assert ad.read_csv(tmp_path, split_size=3).collect() == JOINED
    assert ad.read_csv(tmp_path).sum(ad.col("n").cast(int)) == 6
    assert ad.read_csv(tmp_path, schema={"n": int}).sum("n") == 6


def test_an_archive_is_one_table_too(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
        for name, text in PIECES.items():
            archive.writestr(name, text)
    assert ad.read_csv(path).collect() == JOINED


def test_other_tables_are_refused_unless_named(saved, tmp_path):
    paths = [saved("k,v\nx,y\n", "a.csv"), saved("v,w\n1,2\n", "b.csv")]
    assert ad.read_csv(tmp_path).collect() == [{"k": "x", "v": "y"}, {"v": "1", "w": "2"}]
    paths.append(saved("p,q\nr,s\n", "c.csv"))
    fails(ad.read_csv(tmp_path), "c.csv", "a.csv", "header=")
    assert ad.read_csv(paths).collect()[-1] == {"p": "r", "q": "s"}


def test_one_column_keeps_its_empty_cells(saved):
    gives(saved('tags\n""\na|b\n\n""\n'), [{"tags": ""}, {"tags": "a|b"}, {"tags": ""}])
    gives(saved('v\n1\n""\n\n2\n'), [{"v": 1}, {"v": None}, {"v": 2}], schema={"v": int | None})


def test_a_piece_is_told_from_a_header_by_its_numbers(saved, tmp_path):
    saved("type,n\nx,1\n", "a.csv")
    saved("type,2\ny,3\n", "b.csv")
    saved("type,2025\nz,4\n", "c.csv")
    *rows, last = ad.read_csv(tmp_path)
    assert rows == [{"type": "x", "n": "1"}, {"type": "type", "n": "2"}, {"type": "y", "n": "3"}]
    assert last == {"type": "z", "2025": "4"}
