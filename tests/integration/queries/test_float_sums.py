"""Sums of floats are exact until they are rounded, however the work is divided."""

import json
import math
import random
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import adryad as ad


class Metres(float):
    def __add__(self, other):
        return Metres(float(self) + float(other))

    __radd__ = __add__

    def __repr__(self):
        return f"{float(self)} m"


INF, NAN = math.inf, math.nan
LIKE_SUM = {
    "cancelling": [1e100, 1.0, -1e100, 1.0],
    "tenths": [0.1] * 5000,
    "integers first": [1, 2, True, 0.5, 1e100, 0.5, -1e100],
    "integers last": [0.1] * 70 + [3] * 70,
    "integers alone": [2**70, 1, True] * 30,
    "complex": [1e100 + 1j, 1 + 1e100j, -1e100, 2 - 1e100j, 0.5] * 20,
    "negative zeros": [-0.0] * 60,
    "complex negative zeros": [complex(-0.0, -0.0)] * 60,
    "infinity": [1.0, INF, 2.0] * 30,
    "both infinities": [INF, 1.0, -INF] * 30,
    "nan": [1, NAN, 2.0] * 30,
    "overflow": [-1e308] * 99,
    "complex overflow": [1e308 + 1e308j] * 99,
    "tiny": [5e-324] * 99,
    "fractions": [Fraction(1, 3)] * 99,
    "fractions and floats": [Fraction(1, 4), 0.5] * 30,
    "decimals": [Decimal("0.10")] * 99,
    "numpy": [np.float64(0.25), 1.0, np.int64(2)] * 30,
    "a subclass": [Metres(0.25)] * 60,
    "narrow numpy": [np.float32(0.25), 1.0] * 30,
}
BOTH = {"sum": ad.Sum(1), "mean": ad.Mean(1)}


def awkward_floats(count, spread):
    chance = random.Random(spread)
    return [chance.uniform(-1, 1) * 10 ** chance.uniform(-spread, spread) for _ in range(count)]


@pytest.mark.parametrize(("partitions", "optimize"), [(1, True), (7, True), (3, False)])
def test_every_kind_of_number_adds_up_as_in_python(partitions, optimize):
    expected = {name: repr((sum(xs), sum(xs) / len(xs))) for name, xs in LIKE_SUM.items()}
    sources = [ad.from_iterable([(name, x) for x in xs], partitions) for name, xs in LIKE_SUM.items()]
    every = ad.from_iterable([(name, x) for name, xs in LIKE_SUM.items() for x in xs], partitions)
    with ad.local(workers=1, optimize=optimize):
        wholes = ad.run(*(each.later.aggregate(**BOTH) for each in sources))
        for groups in (every.group_by(0), every.group_by(0, order_by=0)):
            assert {g["key"]: repr((g["sum"], g["mean"])) for g in groups.aggregate(**BOTH)} == expected
    assert dict(zip(LIKE_SUM, (repr((g["sum"], g["mean"])) for g in wholes), strict=True)) == expected


@pytest.mark.parametrize("partitions", [1, 2, 9])
def test_the_total_is_the_nearest_float(partitions):
    for values in (
        awkward_floats(3000, 200),
        [1e308, 1e308, -1e308, 0.5],
        [2**53 + 1, 0.5, 2**53 + 1, -(2**54)],
    ):
        assert ad.from_iterable(values, partitions).sum() == float(sum(map(Fraction, values)))


def test_durations_have_a_mean():
    times = ad.from_iterable([timedelta(1), timedelta(2), timedelta(6)], 2)
    assert times.mean() == times.group_by(bool).aggregate(ad.Mean()).first()[1] == timedelta(3)


@pytest.mark.parametrize(
    ("other", "error"),
    [([2.0], "TypeError"), (None, "TypeError"), (Decimal(1), "TypeError"), (10**400, "Overflow")],
)
def test_what_python_cannot_add_to_a_float_raises(other, error):
    values = ad.from_iterable([1.0, other], 1)
    for action in (values.sum, values.mean, values.group_by(lambda _: 0).aggregate(ad.Sum()).collect):
        with pytest.raises(ad.JobFailed, match=error):
            action()


def test_spilled_totals_stay_exact(tmp_path):
    values = awkward_floats(60_000, 12)
    pairs = ad.from_iterable([(n % 15_000, x) for n, x in enumerate(values)], 2).hint(records=1, bytes=1)
    with ad.local(workers=1, memory="2MiB", stats=tmp_path / "stats"):
        found = dict(pairs.group_by(0).aggregate(ad.Sum(1)))
    assert found == {key: math.fsum(values[key::15_000]) for key in range(15_000)}
    assert json.loads((tmp_path / "stats").read_text())[-1]["spilled_bytes"]


def test_duckdb_gives_the_same_totals(tmp_path):
    ties = [
        [sign * 2.0**40, sign * 2.0**-13, nudge] for sign in (1, -1) for nudge in (0.0, 2.0**-99, -(2.0**-99))
    ]
    usual = awkward_floats(6000, 9)
    groups = [*ties, [0.1, 0.2, -0.3], [-0.0], [0.1] * 1000, *(usual[n::900] for n in range(900))]
    for_python = [[1e100, 1.0, -1e100], [1e-300, 3e-300], [INF, 1.0]]
    with ad.local(workers=2, columnar=True, stats=tmp_path / "stats"):
        for name, lists in {"in_sql": groups, "in_python": groups + for_python}.items():
            rows = [{"k": k, "x": x} for k, xs in enumerate(lists) for x in xs]
            random.Random(0).shuffle(rows)
            ad.from_iterable(rows, 3).write_parquet(tmp_path / name)
            table = ad.read_parquet(tmp_path / name)
            by_key = table.group_by("k").aggregate(sum=ad.Sum("x"), mean=ad.Mean("x")).sort("k")
            found, total = ad.run(by_key.later.collect(), table.later.sum("x"))
            assert total == math.fsum(row["x"] for row in rows)
            assert [repr((g["sum"], g["mean"])) for g in found] == [
                repr((math.fsum(xs) + 0.0, (math.fsum(xs) + 0.0) / len(xs))) for xs in lists
            ]
            assert "SQL for group_by" in by_key.explain()
            assert bool(json.loads((tmp_path / "stats").read_text())[-1]["counters"]) == (name == "in_python")
