"""What travels with a function, and how records of the script's own types come back."""

import decimal
import functools
import os
import random
import threading
from collections import Counter

import numpy
import pytest
from support import LOCAL, PYTHON, run_script

import adryad as ad


@pytest.mark.parametrize("command", [LOCAL, PYTHON])
def test_the_scripts_own_types_cross_channels_and_come_back(tmp_path, command):
    script = """
        import collections, dataclasses, enum, typing

        class Colour(enum.Enum):
            RED = 1
            BLUE = 2

        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
            colour: Colour
            def scaled(self):
                return self.x * SCALE

        class Pair(typing.NamedTuple):
            left: object
            right: object

        class Name(str):
            __slots__ = ()

        class Refused(Exception):
            def __init__(self, point, *, why):
                super().__init__(f"{point.x} is {why}")
                self.point = point

        SCALE = 2
        methods = dict(vars(Point))
        make = lambda n: Pair(Point(n % 3, Colour(n % 2 + 1)), Name(n % 2))
        counts = dict(ad.range(60).map(make).count_by().collect())
        assert counts == collections.Counter(map(make, range(60)))
        for pair in counts:
            assert (type(pair), type(pair.left), type(pair.right)) == (Pair, Point, Name)

        points = ad.from_iterable([Point(n, Colour.RED) for n in range(4)])
        assert points.map(lambda p: isinstance(p, Point) and p.scaled()).collect() == [0, 2, 4, 6]
        assert points.first().colour is Colour.RED

        def refuse(point):
            raise Refused(point, why="odd")
        try:
            points.map(refuse).first()
        except ad.JobFailed as error:
            assert type(error.__cause__) is Refused and error.__cause__.point == Point(0, Colour.RED)
            print(error.__cause__)

        SCALE = 10
        assert all(vars(Point)[name] is method for name, method in methods.items())
        assert Point(1, Colour.RED).scaled() == 10
        assert points.map(Point.scaled).collect() == [0, 10, 20, 30]
    """
    assert run_script(tmp_path, script, command=command).stdout == "0 is odd\n"


def test_a_class_defined_again_is_another_class():
    def box(size):
        class Box:
            def size(self):
                return size

        return Box

    small, large = box(1), box(2)
    boxes = ad.from_iterable([small(), large()])
    assert [type(each) for each in boxes] == [small, large]
    assert boxes.map(lambda each: each.size()).collect() == [1, 2]


def test_values_are_captured_when_the_operator_is_called():
    numbers, banned = ad.range(20), set()
    for divisor in (2, 3):
        numbers = numbers.filter(lambda n: n % divisor)  # noqa: B023
    numbers = numbers.filter(lambda n: n not in banned)
    banned.add(5)
    assert numbers.collect() == [n for n in range(20) if n % 2 and n % 3]


def test_the_scripts_globals_are_captured_in_loops(tmp_path):
    script = """
        def append(text):
            return text + suffix
        words = ad.from_iterable(["x"])
        for suffix in "abc":
            words = words.map(append)
        print(words.collect())
    """
    assert run_script(tmp_path, script).stdout == "['xabc']\n"


def test_each_action_starts_from_the_captured_values():
    seen = []
    lengths = ad.range(3, partitions=1).map(lambda n: seen.append(n) or len(seen))
    assert [lengths.collect() for _ in range(3)] == [[1, 2, 3]] * 3
    assert seen == []


CONFIG = """
import threading
LOCK = threading.Lock()
SUFFIX = "?"
TABLE = {}
class Options:
    width = 0
options = Options()
def append(text):
    with LOCK:
        return text + SUFFIX
def twice(text):
    yield text + SUFFIX
    yield text + SUFFIX
def describe(key):
    return TABLE.get(key), Options.width, options.name
"""


def test_values_set_in_the_users_modules_reach_the_workers(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    script = """
        import config
        for n in (1, 2):
            config.TABLE["k"] = config.Options.width = config.options.name = n
            described = ad.from_iterable("k").map(config.describe)
            config.TABLE["k"] = "too late"
            print(described.collect())
    """
    assert run_script(tmp_path, script).stdout == "[(1, 1, 1)]\n[(2, 2, 2)]\n"


def test_steps_of_one_job_each_keep_their_module_values(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    script = """
        import config
        chained = start = ad.from_iterable("x" * 20)
        apart = []
        for config.SUFFIX in "ab":
            chained = chained.flat_map(config.twice).map(config.append)
            apart.append(start.map(config.append).later.collect())
        assert chained.collect() == ["xaabb"] * 80, chained.collect()
        assert ad.run(*apart) == (["xa"] * 20, ["xb"] * 20)
    """
    run_script(tmp_path, script)


def test_a_module_that_is_edited_or_loaded_by_path(tmp_path):
    script = """
        import importlib, importlib.util, pathlib
        pathlib.Path("edited.py").write_text("def f(n): return 1")
        import edited
        print(ad.range(8).map(edited.f).sum())
        pathlib.Path("edited.py").write_text("def f(n): return 100")
        importlib.reload(edited)
        print(ad.range(8).map(edited.f).sum())
        spec = importlib.util.spec_from_file_location("plugin", "edited.py")
        import sys
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        print(ad.range(2).map(plugin.f).sum())
    """
    assert run_script(tmp_path, script).stdout == "8\n800\n200\n"


def test_workers_follow_the_scripts_folder_variables_and_decimal_context(tmp_path, monkeypatch):
    def look(_):
        return os.getcwd(), os.environ.get("FLAVOUR"), decimal.Decimal(1) / 3

    looks = ad.range(4).map(look)
    with monkeypatch.context() as patch, decimal.localcontext(prec=3):
        patch.chdir(tmp_path)
        patch.setenv("FLAVOUR", "mint")
        assert looks.collect() == [look(0)] * 4
    assert looks.collect() == [look(0)] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: random.random,
        lambda: random.Random(1).random,
        lambda: numpy.random.random,
        lambda: numpy.random.default_rng(1).random,
        lambda: numpy.random.RandomState(1).rand,
    ],
)
def test_vertices_draw_different_numbers(make):
    draw = make()
    numbers = ad.range(40, partitions=8).map(lambda _: draw()).map(lambda first: (first, draw()))
    assert len({number for pair in numbers for number in pair}) == 80


@pytest.mark.parametrize(
    ("setup", "draw"),
    [
        ("import random; random.seed(1)", "random.random()"),
        ("import random; source = random.Random(1)", "source.random()"),
        ("import random; source = random.Random(1).random", "source()"),
        ("import numpy; source = numpy.random.default_rng(1)", "source.random()"),
    ],
)
def test_a_seed_in_the_users_module_does_not_repeat_in_each_worker(tmp_path, setup, draw):
    (tmp_path / "dice.py").write_text(f"{setup}\ndef roll(_): return {draw}")
    script = """
        import dice, support
        print(len(set(ad.range(20).map(lambda _: support.meet(".")).map(dice.roll).collect())))
    """
    assert run_script(tmp_path, script).stdout == "20\n"


def test_a_seeded_generator_gives_the_same_numbers_in_each_run(tmp_path):
    script = "import random; r = random.Random(1); print(ad.range(9).map(lambda _: r.random()).collect())"
    assert run_script(tmp_path, script).stdout == run_script(tmp_path, script).stdout


def test_each_record_counts_once_though_random_code_runs_again():
    def scatter(n):
        if n % 250 == 249 and ad.context().attempt == 1:
            raise OSError("try again")
        return random.randrange(7), [n]

    groups = ad.range(1000, partitions=4).map(scatter).group_by(0, value=1).reduce(lambda a, b: a + b)
    assert Counter(n for _, members in groups for n in members) == Counter(range(1000))


def test_each_action_reads_its_files_afresh(tmp_path):
    (tmp_path / "a").write_text("1\n")
    lines = ad.read_text(tmp_path)
    assert lines.collect() == ["1"]
    (tmp_path / "a").write_text("2\n3\n")
    (tmp_path / "b").write_text("4\n")
    assert lines.collect() == ["2", "3", "4"]


def test_an_unpicklable_value_is_named_where_the_function_is_given(jobs):
    guard = threading.Lock()
    options = {"guards": [guard]}

    class Service:
        def __init__(self):
            self.mutex = guard

        def call(self, n):
            return n

    def helper(n):
        return guard and n

    for function, path in [
        (helper, "guard"),
        (lambda n: helper(n), "helper -> guard"),
        (lambda n, held=guard: n, "held"),
        (lambda n: options, "options -> ['guards'] -> [0]"),
        (Service().call, "self -> mutex"),
        (functools.partial(max, default=guard), "default"),
    ]:
        with pytest.raises(ad.CaptureError, match="lock") as refusal:
            ad.range(1).map(function)
        assert f"`{path}`" in str(refusal.value)
    assert jobs() == []


def test_a_file_open_for_writing_is_refused(tmp_path):
    with open(tmp_path / "file", "w") as handle, pytest.raises(ad.CaptureError, match="`handle`"):
        ad.range(1).map(lambda _: handle.name)
