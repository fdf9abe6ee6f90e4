"""A function sees classes as they were at its operator, sentinels as themselves, and seeds that repeat."""

import asyncio
import builtins
import random
import time

import numpy as np
import pytest
import typing_extensions
from support import LOCAL, PYTHON, run_script

import adryad as ad

ITEM = """
RATE = 1
class Item:
    bonus = 0
    def __init__(self, n):
        self.n = n
    def price(self):
        return self.n * RATE + self.bonus
    cost = property(price)
    def __lt__(self, other):
        return self.price() < other.price()
    def __str__(self):
        return str(self.price())
"""


@pytest.mark.parametrize(
    ("home", "command"), [("script", PYTHON), ("module", LOCAL), ("script", (*LOCAL, "--debug"))]
)
def test_methods_see_what_was_so_when_their_operator_was_called(tmp_path, home, command):
    (tmp_path / "shop.py").write_text(ITEM)
    start = ITEM + "import __main__ as shop" if home == "script" else "import shop\nfrom shop import Item"
    script = """
import operator
given = ad.from_iterable([Item(1), Item(2)])
made = ad.range(1, 3).map(lambda n: Item(n))
results, expected = [], []
chain = given.map(lambda item: (item,))
for shop.RATE, Item.bonus in ((2, 0), (10, 0), (10, 5)):
    for items in (given, made):
        for price in (lambda item: item.price(), operator.methodcaller("price"), str):
            results.append(items.map(price).later.collect())
            expected.append([price(Item(1)), price(Item(2))])
    chain = chain.map(lambda row: (*row, row[0].price()))
kept = made.persist()
shop.RATE = 100
results += [chain.map(lambda row: row[1:]).later.collect(), kept.map(lambda item: item.price()).later.sum()]
expected += [[(2, 10, 15), (4, 20, 25)], 310]
results += [given.later.sum("cost"), given.later.sum(ad.col("cost") + 1)]
expected += [310, 312]
if "--debug" not in options:
    for shop.RATE in (-1, 1):
        results.append(given.sort().map(lambda item: item.n).later.collect())
        expected.append([item.n for item in sorted([Item(1), Item(2)])])
shop.RATE = -1
assert list(found := ad.run(*results)) == expected, found
assert Item(1).price() == 4
"""
    run_script(tmp_path, f"options = {command}\n{start}{script}", command=command)


def test_each_kind_of_function_keeps_its_own_class_attributes():
    class Model:
        rate = 1

    async def slowly(n):
        await asyncio.sleep(0)
        return n * Model.rate

    async def yielded(n):
        await asyncio.sleep(0)
        yield n * Model.rate

    def on_threads(n):
        time.sleep(0.001)  # Other steps would run meanwhile.
        return n * Model.rate

    def whole(numbers):
        return [n * Model.rate for n in numbers]

    numbers = ad.range(50, partitions=1)
    for Model.rate in (2, 3):
        numbers = numbers.map(slowly).flat_map(yielded).flat_map(lambda n: (n * Model.rate for _ in "a"))
        numbers = numbers.map(on_threads, concurrency=4)
    for Model.rate in (2, 3):
        numbers = numbers.apply_partitions(whole)
    Model.extra = True
    numbers = numbers.map(lambda n: n * hasattr(Model, "extra"))
    del Model.extra
    assert numbers.map(lambda n: n + hasattr(Model, "extra")).collect() == [n * 6**5 for n in range(50)]


def test_records_with_slots_come_back():
    class Base:
        __slots__ = ()

    class Slotted(Base):
        __slots__ = ("__hidden", "__weakref__", "shown")

        def __init__(self, n):
            self.shown = self.__hidden = n

        def total(self):
            return self.shown + self.__hidden

    assert [each.total() for each in ad.range(3).map(Slotted)] == [0, 2, 4]


class Marker:
    def __init__(self, name):
        self.name = name


IN_A_MODULE = object()
NAMED_IN_A_MODULE = Marker("absent")


def local_marker():
    class Local:
        __slots__ = ("tags",)

    marker = Local()
    marker.tags = {"a", "b", "c"}
    return marker


@pytest.mark.parametrize(
    "make",
    [
        object,
        lambda: Marker("absent"),
        local_marker,
        lambda: IN_A_MODULE,
        lambda: NAMED_IN_A_MODULE,
        lambda: getattr(builtins, "sentinel", typing_extensions.Sentinel)("ABSENT"),
    ],
)
def test_a_sentinel_is_itself_everywhere(make):
    absent, other = make(), object()
    rows = ad.from_iterable([{"a": absent}, {}, {"a": other}, {"a": 1}] * 10, partitions=4)
    values = rows.map(lambda row: row.get("a", absent)).repartition(3).persist()
    found, count, counts = ad.run(
        values.later.collect(),
        values.filter(lambda value: value is absent).later.count(),
        values.count_by().later.collect(),
    )
    assert count == sum(value is absent for value in found) == 20
    assert dict(counts) == {absent: 20, other: 10, 1: 10}


def fill_in(row):
    return row.get("a", IN_A_MODULE), row.get("a", NAMED_IN_A_MODULE)


def test_a_sentinel_that_a_worker_imports_is_the_scripts_too():
    pairs = ad.from_iterable([{}, {}]).map(fill_in).repartition(2)
    assert pairs.collect() == [fill_in({})] * 2
    assert pairs.map(lambda pair: pair == fill_in({})).collect() == [True] * 2


def test_objects_are_found_by_identity_and_changes_to_them_are_not_lost():
    a, b, first, second = Marker("shop"), Marker("shop"), object(), object()
    a.state, b.state, a.rival, b.rival = first, first, b, a
    price, shops = {a: 1, b: 2}, ad.from_iterable([a, b, a])
    assert shops.map(lambda shop: (price[shop], price[shop.rival])).collect() == [(1, 2), (2, 1), (1, 2)]
    assert shops.filter(lambda shop: shop is not b).collect() == [a, a]

    def advance(shop):
        shop.rival.state = second
        return shop

    changed = ad.from_iterable([a]).map(advance).first()
    assert changed.rival.state is second and b.state is first
    b.name = "renamed"
    assert [shop.name for shop in shops] == ["shop"] * 3


def test_steps_keep_their_own_state_of_an_object():
    options, numbers = Marker(2), ad.range(3)
    for options.name in (2, 3):
        numbers = numbers.map(lambda n: n * options.name)
    assert numbers.collect() == [0, 6, 12]


def test_sentinels_outlast_a_checkpoint_and_an_edit(tmp_path):
    script = """
        import sys
        FIRST, SECOND = object(), object()
        if "edited" in open("version").read():
            ad.range(1).map(lambda _: SECOND)
        values = ad.range(4).map(lambda n: FIRST if n else None).repartition(2)
        assert values.map(lambda v: (v is FIRST, v is SECOND)).collect().count((True, False)) == 3
        assert values.collect().count(FIRST) == 3
    """
    for version in ("first", "first", "edited"):
        (tmp_path / "version").write_text(version)
        run_script(tmp_path, script, command=(*LOCAL, "--checkpoint", "kept"))


@pytest.fixture
def unseeded():
    random.seed()
    np.random.set_bit_generator(np.random.MT19937())
    yield
    random.seed()
    np.random.set_bit_generator(np.random.MT19937())


SAME = random.Random()


@pytest.mark.parametrize(
    "seeded",
    [
        lambda seed: random.Random(seed).random,
        lambda seed: SAME.seed(seed) or SAME.random,
        lambda seed: np.random.default_rng(seed).random,
        lambda seed: np.random.RandomState(seed).rand,
        lambda seed: random.seed(seed) or (lambda: random.random()),
        lambda seed: random.seed(f"text {seed}") or (random.random() and random.random),
        lambda seed: np.random.seed(seed) or (lambda: np.random.rand()),
    ],
)
def test_a_seed_repeats_a_script_and_no_number_within_it(unseeded, seeded):
    def numbers(seed, fails=False):
        draw = seeded(seed)

        def first(n):
            if fails and n == 3 and ad.context().attempt == 1:
                raise OSError("try again")
            return [draw()]

        def action():
            rows = ad.range(8, partitions=4).map(first).map(lambda row: [*row, draw()])
            return rows.repartition(2).flat_map(lambda row: [*row, draw()]).collect()

        return action() + action(), draw()

    drawn, afterwards = numbers(1)
    assert len(set(drawn)) == 48 and afterwards == seeded(1)()
    assert numbers(1, fails=True)[0] == drawn
    assert set(numbers(2)[0]).isdisjoint(drawn)


def test_unseeded_numbers_differ_in_each_action_and_each_try(unseeded, tmp_path):
    def draw(n):
        numbers = random.random(), np.random.rand()
        if ad.context().attempt == 1:
            (tmp_path / repr(numbers)).touch()
            raise OSError("try again")
        return numbers

    assert len({random.random() for _ in range(5000)}) == 5000
    drawn = ad.range(1).map(draw)
    tries = [repr(drawn.first()) for _ in range(2)] + [path.name for path in tmp_path.iterdir()]
    assert len(set(tries)) == 4


def test_a_seed_repeats_from_run_to_run_and_a_checkpoint_notices_another(tmp_path):
    script = """
        import random
        random.seed(open("seed").read())
        class Die:
            def roll(self):
                return own.random(), random.random()
        own = random.Random(1)
        dice = ad.from_iterable([Die() for _ in range(6)], partitions=3)
        rolls = dice.map(lambda die: die.roll()).collect()
        assert len({number for roll in rolls for number in roll}) == 12
        print(rolls)
    """

    def rolls(seed, *options):
        (tmp_path / "seed").write_text(seed)
        return run_script(tmp_path, script, command=(*LOCAL, *options)).stdout

    assert rolls("a") == rolls("a", "--checkpoint", "kept") != rolls("b", "--checkpoint", "kept")
