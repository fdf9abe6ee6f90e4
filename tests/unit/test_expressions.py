"""What expressions mean, where they may be given, and what is refused before any work starts."""

import json
import random
import re
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pytest
from random_expressions import TAME, WILD, outcomes, random_expression, random_rows, write_rows
from random_tables import Queries

import adryad as ad
from adryad import col

ROWS = [{"k": n % 3, "n": n, "s": f"w{n} x"} for n in range(12)]


@pytest.fixture(scope="module")
def rows():
    return random_rows(random.Random(0), 60, WILD)


@pytest.fixture(scope="module")
def path(rows, tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("expressions") / "rows", rows, 2)


@pytest.fixture
def typed(path):
    return ad.read_parquet(path)


def test_random_expressions_give_and_raise_as_plain_python_does(rows):
    for seed in range(1000):
        chance = random.Random(seed)
        expression, function = random_expression(chance, chance.choice([*WILD, list]), 3, WILD)
        assert repr(outcomes(expression, rows)) == repr(outcomes(function, rows)), expression


def test_random_queries_in_python(rows, path):
    for seed in range(25):
        table = Queries(random.Random(seed), (TAME, WILD)[seed % 2], [(path, rows)]).grow(3)
        assert "SELECT" not in table.dataset.explain()
        table.check(table.dataset.collect())


@pytest.mark.parametrize(
    ("expression", "record", "expected"),
    [
        (col() ** 70, 2, 2**70),
        (2 ** col(), -1, 0.5),
        (col() // 2.0, -7, -4.0),
        (round(col()), 2.5, 2),
        (round(col(), -1), 25, 20),
        (np.int64(2) * col() + np.float64(0.5), 1, 2.5),
        (col() / 3, Decimal(1), Decimal(1) / 3),
        (col() + timedelta(1), date(2024, 2, 28), date(2024, 2, 29)),
        (col().strftime("%Y/%m"), date(2024, 2, 28), "2024/02"),
        (col().strptime("%d.%m.%Y"), "01.02.2003", datetime(2003, 2, 1)),
        (col().split(None, 1), " a b c", ["a", "b c"]),
        (col().startswith(("a", "b")), "bc", True),
        (col().matches(r"\d"), "a1", True),
        (col().extract(r"(?P<n>\d+)", "n"), "a12", "12"),
        (col().extract(r"(\d+)"), "a", None),
        (col(0)[col(1) :], ("abc", 1), "bc"),
        (col("a", "b", 0), {"a": None}, None),
        (col() + 1, None, None),
        (col() < 1, None, False),
        (~(col() < 1), None, True),
        (col() != 1, None, True),
        ((col() != 0) & (1 // col() > 0), 0, False),
        (ad.when(col() == 0, "none", 1 // col()), 0, "none"),
        (ad.constant((1, 1.0, True, "'); import os #")), None, (1, 1.0, True, "'); import os #")),
    ],
    ids=repr,
)
def test_meaning(expression, record, expected):
    assert repr(expression(record)) == repr(expected)


def test_an_expression_is_shown_as_it_is_written():
    for text in ("col('a').cast(date).year + 1", "col().split()[1:][0][:-1].cast(int)", "col().split(',')"):
        assert repr(eval(text)) == text


def test_fields_of_every_sort_of_record():
    @dataclass
    class Point:
        x: int

    records = [{"x": 1}, Point(2), namedtuple("Named", "x")(3), Counter(x=4), None]
    assert ad.from_iterable(records).map(col("x") * 2).collect() == [2, 4, 6, 8, None]
    assert col("x")(MappingProxyType({"x": 5})) == 5


def test_expressions_that_differ_only_in_a_constants_type_stay_apart():
    numbers = ad.range(1)
    results = ad.run(*[numbers.map(col() * each).later.collect() for each in (1, 1.0, -1.0, Decimal("1.0"))])
    assert repr(results) == repr(([0], [0.0], [-0.0], [Decimal("0.0")]))


def test_wherever_a_key_or_a_function_goes():
    ds, k, n = ad.from_iterable(ROWS, partitions=3), col("k"), col("n")

    def uses(k, n, low, words):
        pairs = ds.map(lambda row: (row["k"], row))
        return [
            ds.take_while(low),
            ds.skip_while(low),
            ds.flat_map(words).flat_map(lambda word: [word, word]),
            pairs.map_values(n),
            ds.select("s", a=n, b=(k, n), c=lambda row: row["n"]),
            ds.group_by(k, value=n, order_by=ad.desc(n)).aggregate(ad.First()).sort(),
            ds.group_by(k, order_by=n).aggregate(ad.Top(2, n)).sort(0),
            ds.group_by(k, value=n).map_groups(list).sort(),
            ds.group_by(k, value=n).reduce(max).sort(),
            ds.group_join(ds, n, k).sort(col(0, "n")),
            ds.range_partition(n, bounds=[5]).sort(n),
            ds.hash_partition(k, n=2).assume_hash_partitioned(k).sort(n),
            ds.assume_sorted(n),
            ds.map(n, concurrency=2),
            ds.filter(low, retries=1),
            ds.flat_map(words, timeout=60),
        ]

    functions = lambda r: r["k"], lambda r: r["n"], lambda r: r["n"] < 5, lambda r: r["s"].split()
    with_expressions, with_functions = (
        ad.run(*[each.later.collect() for each in uses(*given)])
        for given in ((k, n, n < 5, col("s").split()), functions)
    )
    assert with_expressions == with_functions


def test_flat_map_passes_over_none_with_any_keyword(tmp_path):
    texts = ad.from_iterable(["a b", None, "c"])
    for options in ({}, {"retries": 1}, {"concurrency": 2}, {"on_error": ad.Quarantine(tmp_path / "bad")}):
        assert texts.flat_map(col().split(), **options).collect() == ["a", "b", "c"], options


def test_records_on_which_an_expression_fails_can_be_quarantined(tmp_path):
    inverses = ad.range(-1, 2).map(6 // col(), on_error=ad.Quarantine(tmp_path / "bad.jsonl"))
    assert inverses.filter(col() != 1).collect() == [-6, 6]
    (line,) = (tmp_path / "bad.jsonl").read_text().splitlines()
    assert (json.loads(line)["record"], "6 // col()" in json.loads(line)["step"]) == (0, True)


@pytest.mark.parametrize(
    "query",
    [
        lambda ds, bad: ds.map(bad),
        lambda ds, bad: ds.flat_map(bad.cast(str).split()),
        lambda ds, bad: ds.count_by(bad),
        lambda ds, bad: ds.group_by("k").aggregate(ad.Sum(bad)),
        lambda ds, bad: ds.sort(bad),
    ],
)
def test_a_failure_names_the_expression_and_the_record(query):
    with pytest.raises(ad.JobFailed) as caught:
        query(ad.from_iterable(ROWS), 1 // (col("n") - 7)).collect()
    assert "1 // (col('n') - 7)" in str(caught.value)
    assert "w7 x" in str(caught.value)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda ds: ds.filter(col("ID") > 1), "the nearest is 'id'"),
        (lambda ds: ds.select(price=col("m")).sort(col("prize")), "the nearest is 'price'"),
        (lambda ds: ds.join(ds, "id").map(col(1, "idd")), "the nearest is 'id'"),
        (lambda ds: ds.join(ds, "id").map(col("id")), "give a position first"),
        (lambda ds: ds.group_by("s").aggregate(total=ad.Sum("i")).map(col("totl")), "the nearest is 'total'"),
        (lambda ds: ds.group_by("s").aggregate(ad.Sum(col("idd"))), "the nearest is 'id'"),
        (lambda ds: ds.map(col("s") + 1), "does not work on str and int"),
        (lambda ds: ds.group_by("i").aggregate(ad.Sum(col("s"))), "gives str, which cannot be added up"),
        (lambda ds: ds.group_by("i").aggregate(ad.Mean(col("d"))), "gives date, which cannot be added up"),
        (lambda ds: ds.flat_map(col("i")), "gives int, which cannot be iterated"),
        (lambda ds: ds.filter(col("s") == 1), "never equal"),
        (lambda ds: ds.filter(col("d") < "2024-01-01"), "does not work on date and str"),
        (lambda ds: ds.map(col("s")).map(col("s")), "is the record itself"),
    ],
)
def test_mistakes_are_refused_before_any_work(typed, jobs, query, message):
    with pytest.raises(ad.UsageError, match=re.escape(message)):
        query(typed).collect()
    assert not jobs()


def test_what_works_is_not_refused(typed, rows):
    s, i, d = col("s"), col("i"), col("d")
    expressions = [
        *(d - d, (d - d)["days"], col("d", "year"), col("w").cast(date) == d, d.strftime("%m").cast(int) + 1),
        *(ad.constant("%s!") % s, s.split(" ", 1)[-1].upper(), s * 2, s.extract("(a)(b)", 2).len()),
        *(s.split().contains("a"), s.split() + s.split(), s.split() == s.split(), s[col("b") :]),
        *(i.fill_none("none") == "none", ad.when(i > 0, s, i) == 1, i == None, col("m") == 1),  # noqa: E711
        *(round(col("m"), 1), col("m").cast(float) * 0.5, i.is_in([1.0, "a"]), ad.constant(None) + 1),
        ad.when(i > 0, (i, s), (s, i))[0],
        s.split("1")[1:].len(),
        ad.constant(b"ab")[0] + 1,
        ad.constant("2024-01-02").strptime("%Y-%m-%d").hour,
        ad.when(i > 0, 1, 2).cast(str).extract("(x)?").fill_none("-").upper(),
    ]
    found = typed.select(**{f"v{n}": each for n, each in enumerate(expressions)}).collect()
    assert [list(row.values()) for row in found] == [[each(row) for each in expressions] for row in rows]


@dataclass
class Place:
    city: str
    within: list[Place]

    @property
    def initial(self):
        return self.city[0]


@dataclass
class Changed:
    size: int

    def __post_init__(self):
        self.size = str(self.size)


NESTED = {"tags": list[str], "pair": tuple[int, str], "amount": int | float | None, "place": Place | None}
NESTED |= {"changed": Changed, "extra": dict, "key": UUID}


@pytest.fixture
def nested(tmp_path):
    row = {"tags": ["a", "b"], "pair": [1, "x"], "changed": {"size": 1}, "extra": {"k": 1}, "key": "0" * 32}
    place = {"city": "Oslo", "within": [{"city": "Viken", "within": []}]}
    rows = [row | {"amount": 2, "place": place}, row | {"amount": 0.5, "place": None}]
    (tmp_path / "nested.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    return ad.read_jsonl(tmp_path / "nested.jsonl", schema=NESTED)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (col("tags", 0) + 1, "does not work on str and int"),
        (col("tags").lower(), "does not work on list"),
        (col("pair", 1) == 1, "never equal"),
        (col("amount").lower(), "does not work on float | int"),
        (ad.when(col("amount") > 1, 1, 0.5) + "a", "does not work on float | int and str"),
        (col("place", "cty"), "the nearest is 'city'"),
        (col("key") == "0" * 32, "compares UUID with str"),
    ],
    ids=repr,
)
def test_nested_types_and_unions_are_checked(nested, expression, message):
    with pytest.raises(ad.UsageError, match=re.escape(message)):
        nested.map(expression).explain()


def test_what_works_on_nested_types_and_unions_is_not_refused(nested):
    found = nested.map(
        (
            (col("tags")[1:] + col("tags"))[0].upper(),
            col("pair", -1) * col("pair", 0),
            col("amount") * 2,
            ad.when(col("amount") > 0, col("amount"), "none") + 1,
            col("place", "initial"),
            col("place", "within", 0, "city"),
            col("changed", "size") + "!",
            col("extra", "k"),
        )
    )
    assert found.collect() == [
        ("B", "x", 4, 3, "O", "Viken", "1!", 1),
        ("B", "x", 1.0, 1.5, None, None, "1!", 1),
    ]


@pytest.mark.parametrize("name", ["pair", "amount", "place"])
def test_a_declared_type_that_parquet_lacks_is_refused(nested, tmp_path, name):
    with pytest.raises(ad.UsageError, match=f"give a pyarrow type for the field '{name}'"):
        nested.select(name).write_parquet(tmp_path / "out", schema={name: NESTED[name]})


def test_a_filter_that_could_raise_on_a_list_meets_only_the_rows_that_join(nested):
    nothing = nested.join(ad.from_iterable([{"amount": 7}]), "amount")
    assert nothing.filter(col(0, "tags").is_in(["a"])).collect() == []


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: 1 < col() < 3, "with brackets round each side"),
        (lambda: "a" in col(), "use `.contains()`"),
        (lambda: col() == [1], "write a function"),
        (lambda: col().is_in("abc"), "a list or set of constants"),
        (lambda: col().cast(list), "`cast` takes one of"),
        (lambda: col()[::2], "a slice with no step"),
        (lambda: col().matches("("), "not a regular expression"),
        (lambda: col().extract("a"), "has no group 1"),
        (lambda: sum([col()] * 100), "compute it in several steps"),
    ],
)
def test_what_cannot_be_an_expression(write, message):
    with pytest.raises(ad.UsageError, match=re.escape(message)):
        write()


@pytest.mark.parametrize(
    "grow", [lambda e: e + 1, lambda e: 1 + abs(e), lambda e: ad.when(col() == 5, 0, e + 1)], ids=range(3)
)
def test_the_deepest_expression_that_may_be_written_runs(grow):
    deepest, count = col(), 0
    with pytest.raises(ad.UsageError, match="may nest"):
        while True:
            deepest, count = grow(deepest), count + 1
    assert ad.range(1).map(deepest).filter(deepest).collect() == [count]
    assert dict(ad.range(1).group_by(deepest, value=deepest).aggregate(ad.Sum(deepest)).collect()) == {
        count: 2 * count
    }
