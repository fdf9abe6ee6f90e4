"""Filters and columns that reach the readers. Damaged files prove what was not read."""

import contextlib
import datetime
import json
import operator
import random
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import adryad as ad
from adryad import col

FORMATS = ["parquet", "csv", "jsonl"]
HOWS = ["inner", "left", "right", "outer", "semi", "anti", "group", "cross"]


def saved(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, path, **options)
    elif path.suffix == ".csv":
        path.write_text("".join(f"{','.join(map(str, x))}\n" for x in [rows[0], *map(dict.values, rows)]))
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def damage(path, is_hit):
    """Overwrites the chunks for which `is_hit(row group, column name)` holds."""
    metadata, data = pq.read_metadata(path), bytearray(path.read_bytes())
    for number in range(metadata.num_row_groups):
        for column in map(metadata.row_group(number).column, range(metadata.num_columns)):
            if is_hit(number, column.path_in_schema):
                start = column.dictionary_page_offset or column.data_page_offset
                data[start : start + column.total_compressed_size] = b"\xff" * column.total_compressed_size
    path.write_bytes(data)
    return path


@contextlib.contextmanager
def provider(folder, columnar):
    """A cluster on which no retry or fall-back to Python may hide a fault, but for integers past 63 bits."""
    with ad.local(workers=1, columnar=columnar, stats=folder / "stats.json"):
        yield
    for job in json.loads((folder / "stats.json").read_text()):
        assert job["attempts"] - job["backups"] <= job["vertices"]
        assert job["counters"].keys() <= {"SQL left to Python: values that columns cannot hold"}


def same(found, expected):
    return Counter(map(repr, found)) == Counter(map(repr, expected))


def joined(left, right, how):
    if how in ("group", "cross"):
        return left.cross(right) if how == "cross" else left.group_join(right, "k")
    return left.join(right, "k", how=how)


def joined_plainly(left, right, how):
    groups = [(x, [y for y in right if how == "cross" or x["k"] == y["k"]]) for x in left]
    if how in ("semi", "anti", "group"):
        return groups if how == "group" else [x for x, ys in groups if bool(ys) == (how == "semi")]
    pairs = [(x, y) for x, ys in groups for y in ys or [None] * (how in ("left", "outer"))]
    lone = [(None, y) for y in right if all(x["k"] != y["k"] for x in left)]
    return pairs + lone * (how in ("right", "outer"))


def random_condition(rng, sides):
    value, constant = col(*rng.choice(sides), rng.choice("kv")), rng.randrange(5)
    simple = [value > constant, value != constant, value.is_none(), value.is_in([constant, None])]
    found = rng.choice([*simple, value.fill_none(9) % 2 == 1, ~(value <= constant)])
    if rng.random() < 0.4:
        return rng.choice([operator.and_, operator.or_])(found, random_condition(rng, sides))
    return found


@pytest.mark.parametrize("columnar", [False, True])
def test_random_filters_above_joins(tmp_path, columnar):
    rng, values = random.Random(columnar), [None, *range(5)]
    tables = [
        [{"k": rng.choice(keys), "v": rng.choice(values), "w": n} for n in range(14)]
        for keys in (values[:-1], values[2:])
    ]
    paths = [saved(tmp_path / f"{n}.parquet", rows, row_group_size=2) for n, rows in enumerate(tables)]
    with provider(tmp_path, columnar):
        for how in HOWS * 3:
            sides = {"semi": [()], "anti": [()], "group": [(0,)]}.get(how, [(0,), (1,)])
            query, expected = joined(*map(ad.read_parquet, paths), how), joined_plainly(*tables, how)
            for _ in range(rng.randint(1, 2)):
                condition = random_condition(rng, sides)
                query, expected = query.filter(condition), list(filter(condition, expected))
            if rng.random() < 0.6:
                w, v = col(*rng.choice(sides), "w"), col(*rng.choice(sides), "v")
                query = query.select(w=w, v=v).filter(col("v") != 1).map(col("w"))
                expected = [w(each) for each in expected if v(each) != 1]
            assert same(query.collect(), expected), query.explain()


@pytest.mark.parametrize("how", ["inner", "left", "right", "semi", "anti", "group", "cross"])
def test_a_filter_reaches_the_row_groups_below_a_join(tmp_path, how):
    rows, others = [{"k": n % 3, "v": n} for n in range(8)], [{"k": 0}, {"k": 1}]
    path = damage(saved(tmp_path / "a.parquet", rows, row_group_size=4), lambda group, _: group == 1)
    turn = -1 if how == "right" else 1
    low = col(*{"semi": (), "anti": (), "right": (1,)}.get(how, (0,)), "v") < 3
    query = joined(*[ad.read_parquet(path), ad.from_iterable(others)][::turn], how).filter(low)
    assert same(query.collect(), filter(low, joined_plainly(*[rows, others][::turn], how)))


def test_a_moved_filter_does_not_raise_on_records_that_have_no_match(tmp_path):
    wanted = ad.from_iterable([{"k": 1}])
    numbers = ad.read_parquet(saved(tmp_path / "a.parquet", [{"k": 0, "v": 0}, {"k": 1, "v": 2}]))
    pairs = numbers.join(wanted, "k")
    assert pairs.filter(4 // col(0, "v") == 2).count() == 1
    assert pairs.select(share=4 // col(0, "v")).filter(col("share") == 2).count() == 1

    saved(tmp_path / "mixed/1.parquet", [{"k": 1, "v": 2, "filler": "x" * 99}])
    saved(tmp_path / "mixed/2.parquet", [{"k": 0}])
    saved(tmp_path / "mixed/3.parquet", [{"k": 0, "v": "text", "filler": ""}])
    assert ad.read_parquet(tmp_path / "mixed").join(wanted, "k").filter(col(0, "v") > 1).count() == 1

    prices = saved(tmp_path / "a.csv", [{"k": 0, "v": "NaN"}, {"k": 1, "v": "2"}])
    pairs = ad.read_csv(prices, schema={"k": int, "v": Decimal}).join(wanted, "k")
    assert pairs.filter(col(0, "v") > 1).count() == 1


def test_a_moved_filter_still_raises_on_records_that_it_meets():
    pairs = ad.from_iterable([{"k": 1, "v": 0}]).join(ad.from_iterable([{"k": 1}]), "k")
    with pytest.raises(ad.JobFailed, match="ZeroDivisionError"):
        pairs.filter(1 / col(0, "v") > 0).count()


def test_a_filter_stays_above_a_key_that_changes_records():
    def tidied(record):
        record["k"] = record["k"].lower()
        return record["k"]

    pairs = ad.from_iterable([{"k": "A"}]).join(ad.from_iterable(["a"]), tidied, None)
    assert pairs.filter(col(0, "k") == "a").collect() == [({"k": "a"}, "a")]


NOON = datetime.datetime(2020, 1, 1, 12)
COLUMNS = {
    "float": (pa.float64(), [float("nan"), float("-inf"), -0.0, 0.0, 1.5]),
    "single": (pa.float32(), [0.1, 0.2, float("nan")]),
    "unsigned": (pa.uint64(), [0, 1, 2**63, 2**64 - 1]),
    "small": (pa.uint32(), [0, 2**31, 2**32 - 1]),
    "text": (pa.string(), ["", "a", "é", "\uffff", "😀", "a" * 5000, "a" * 5000 + "b"]),
    "decimal": (pa.decimal128(9, 2), [Decimal("-1.25"), Decimal("0.00"), Decimal("300.10")]),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [datetime.date.min, NOON.date(), datetime.date.max]),
    "time": (pa.timestamp("us"), [NOON, NOON.replace(microsecond=1), NOON.replace(year=1900)]),
}


@pytest.mark.parametrize("columnar", [False, True])
def test_statistics_rule_out_no_row_that_matches(tmp_path, columnar):
    rng = random.Random(3)
    table = pa.table(
        {name: pa.array(rng.choices([None, *some], k=24), kind) for name, (kind, some) in COLUMNS.items()}
    ).append_column("n", pa.array(range(24)))
    path = saved(tmp_path / "a.parquet", table, row_group_size=2, store_decimal_as_integer=columnar)
    comparisons = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
    with provider(tmp_path, columnar):
        for name in COLUMNS:
            values = table[name].to_pylist()
            tests = [compare(col(name), rng.choice(values)) for compare in comparisons]
            tests += [col(name).is_none(), col(name).is_in(rng.sample(values, 2))]
            found = ad.run(*[ad.read_parquet(path).filter(x).map(col("n")).later.collect() for x in tests])
            for test, numbers in zip(tests, found, strict=True):
                assert numbers == [row["n"] for row in table.to_pylist() if test(row)], test


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "single"])
def test_row_groups_are_skipped(tmp_path, name):
    kind, (*_, other, wanted) = COLUMNS[name][0], [x for x in COLUMNS[name][1] if len(str(x)) < 99]
    table = pa.table({name: pa.array([other, wanted, None], kind)})
    path = damage(saved(tmp_path / "a.parquet", table, row_group_size=1), lambda group, _: group != 1)
    assert ad.read_parquet(path).filter(col(name) == wanted).collect() == [{name: wanted}]


def test_a_nested_field_does_not_speak_for_a_column_with_a_dot(tmp_path):
    rows = [{"a": {"b": 1}, "a.b": 5}]
    assert ad.read_parquet(saved(tmp_path / "a.parquet", rows)).filter(col("a.b") == 5).collect() == rows


@dataclass
class Visit:
    day: int | None
    n: int


@pytest.mark.parametrize(
    ("format", "schema"), [("parquet", None), ("jsonl", None), ("jsonl", Visit), ("csv", Visit)]
)
@pytest.mark.parametrize(("test", "folder"), [(col("day") > 1, "day=2"), (col("day").is_none(), "day=__")])
def test_folders_are_skipped(tmp_path, format, schema, test, folder):
    rows = [{"day": day, "n": n} for n, day in enumerate([1, 2, None])]
    getattr(ad.from_iterable(rows), f"write_{format}")(tmp_path / "out", partition_by="day")
    for part in tmp_path.glob("out/*/part*"):
        if not part.parent.name.startswith(folder):
            part.write_bytes(b"\xff" * part.stat().st_size)
    visits = getattr(ad, f"read_{format}")(tmp_path / "out", **{"schema": schema} if schema else {})
    assert visits.filter(test).map(col("n")).collect() == [row["n"] for row in rows if test(row)]


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_folders_of_other_programs_are_skipped(tmp_path, format):
    saved(tmp_path / f"day=1/a.{format}", [{"n": "1"}]).write_bytes(b"\xff" * 5000)
    saved(tmp_path / f"day=2/a.{format}", [{"n": "2"}])
    visits = getattr(ad, f"read_{format}")(tmp_path)
    assert visits.filter(col("day").cast(int) > 1).collect() == [{"n": "2", "day": "2"}]


@pytest.mark.parametrize("format", FORMATS)
def test_a_stored_column_outranks_its_folder_in_any_file(tmp_path, format):
    saved(tmp_path / f"day=a/1.{format}", [{"n": "1"}])
    saved(tmp_path / f"day=a/2.{format}", [{"n": "2", "day": "b"}])
    saved(tmp_path / f"day=b/3.{format}", [{"n": "3"}])
    visits = getattr(ad, f"read_{format}")(tmp_path)
    assert visits.filter(col("day") == "b").map(col("n")).collect() == ["2", "3"]


def test_a_column_that_only_newer_files_have(tmp_path):
    saved(tmp_path / "year=1/a.parquet", [{"old": n} for n in range(999)])
    saved(tmp_path / "year=2/a.parquet", [{"old": 1, "new": 5}])
    assert ad.read_parquet(tmp_path).filter(col("year") == "2").sum(col("new")) == 5


@pytest.fixture
def sales(tmp_path):
    rows = [{"bad": "x", "k": n % 2, "v": n} for n in range(6)]
    path = damage(saved(tmp_path / "a.parquet", rows), lambda _, name: name == "bad")
    return lambda: ad.read_parquet(path)


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        (lambda read: read().sort("k").limit(9).sum("v"), 15),
        (lambda read: read().select("v", "bad").sum("v"), 15),
        (lambda read: read().select("v").persist().sum("v"), 15),
        (lambda read: read().distinct("k").sum("v"), 1),
        (lambda read: read().group_by("k", value="v").map_groups(max).sum(1), 9),
        (lambda read: read().join(read(), "k").sum(col(1, "v")), 45),
        (lambda read: read().join(read().filter(col("v") > 4), "k", how="semi").sum("v"), 9),
        (lambda read: read().join(read().flat_map(col("k").cast(str)), "v", int).sum(col(0, "k")), 3),
        (lambda read: read().cross(read()).sum(col(0, "v")), 90),
        (lambda read: read().zip(read()).enumerate().sum(col(1, 0, "v")), 15),
        (lambda read: sum(ad.run((both := read()).later.sum("k"), both.later.sum("v"))), 18),
    ],
)
def test_unused_columns_are_not_read(sales, total, expected):
    assert total(sales) == expected


def test_a_side_that_is_measured_first_is_narrowed(sales, jobs):
    side = sales().join(ad.from_iterable([{"k": 1}]), "k")
    assert ad.range(99).hint(bytes="1GB").join(side, None, col(0, "v")).sum(0) == 9
    assert len(jobs()) == 2


def test_a_function_gets_every_column(sales):
    with pytest.raises(ad.JobFailed, match="Parquet"):
        sales().filter(len).sum("v")


@dataclass
class Doubled:
    day: int
    n: int

    def __setattr__(self, name, value):
        super().__setattr__(name, 2 * value)


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_dataclass_is_narrowed_unless_it_has_code(tmp_path, format):
    read = getattr(ad, f"read_{format}")
    assert read(saved(tmp_path / f"a.{format}", [{"day": "bad", "n": 3}]), schema=Visit).sum("n") == 3
    assert read(saved(tmp_path / f"b.{format}", [{"day": 1, "n": 3}]), schema=Doubled).sum("n") == 6


ROWS = [{"k": n % 7, "v": n} for n in range(50)]


@pytest.mark.parametrize(
    ("change", "key", "shuffles"),
    [
        (lambda rows: rows.select("v", user="k"), "user", 0),
        (lambda rows: rows.select("k", size=len), "k", 0),
        (lambda rows: rows.map((col("v"), col("k"))), 1, 0),
        (lambda rows: rows.map(col("k")), None, 0),
        (lambda rows: rows.select(k="v", v="k"), "k", 1),
        (lambda rows: rows.select(k=col("k") % 2), "k", 1),
        (lambda rows: rows.select("k", k=len), "k", 1),
    ],
)
def test_partitioning_survives_expressions_and_tables(tmp_path, jobs, change, key, shuffles):
    changed = change(ad.from_iterable(ROWS).hash_partition("k", 3))
    expected = Counter(each if key is None else each[key] for each in changed.collect())
    changed.write_table(tmp_path / "table")
    assert same(ad.read_table(tmp_path / "table").count_by(key).collect(), expected.items())
    assert jobs()[-1]["shuffles"] == shuffles


def test_order_follows_a_renamed_key(tmp_path):
    ad.from_iterable(ROWS).sort((ad.desc("k"), "v")).map((col("k"), col("v"))).write_table(tmp_path / "t")
    pairs, table = [(row["k"], row["v"]) for row in ROWS], ad.read_table(tmp_path / "t")
    assert table.sort().collect() == sorted(pairs)
    assert table.sort((ad.desc(0), 1)).collect() == sorted(pairs, key=lambda pair: (-pair[0], pair[1]))
