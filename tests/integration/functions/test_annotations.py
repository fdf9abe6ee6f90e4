"""Annotations, typing objects and Structs in the script reach the workers as plain Python has them."""

import sys
import textwrap
import threading
from typing import Annotated

import pytest
from support import LOCAL, PYTHON, run, run_script

import adryad as ad
from adryad.udf.capture import Captured

DEFINITIONS = """
import abc, annotationlib, dataclasses, enum, functools, inspect, typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NamedTuple, NewType, Protocol, TypedDict, get_type_hints
import attrs, msgspec, pydantic
if TYPE_CHECKING:
    from decimal import Decimal
    import absent

type Count = int
type Json = int | list[Json] | dict[str, Json]
type Tree[T: (int, str), *Rest, **P = [int]] = tuple[T, list[Tree[T, *Rest, P]]]
type Money = list[Decimal]
UserId = NewType("UserId", int)
Old = typing.TypeVar("Old", bound="Decimal", covariant=True)
Arguments = typing.ParamSpec("Arguments")

def logged[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        return function(*arguments, **keywords)
    return call

@logged
def double(n: Decimal, *, by: absent.Thing | None = None) -> list[Decimal]:
    return 2 * n

def never_looked_at(n: 1 / 0, m: Callable[Arguments, Old] = None):
    return n

@functools.cache
def cached(n: Decimal) -> Count:
    return n

@ad.per_worker
def made(size: Decimal = 3) -> absent.Model:
    return [size]

class Config:
    limit: int = 3
    price: Decimal
    @classmethod
    def of(cls, n: Decimal) -> Config:
        return cls.limit + n

class Base(abc.ABC):
    size: Count
    @functools.cache
    def f(self, n: int) -> int:
        return n

class Row(TypedDict, total=False):
    a: typing.Required[int]
    b: Json

class Wider(Row):
    c: Decimal

class Pair(NamedTuple):
    left: Count
    right: Decimal = 0

class Sized(Protocol):
    size: int

@dataclasses.dataclass(slots=True)
class Link[T: Link]:
    price: Decimal
    after: Link | None = None

@attrs.define
class Item:
    price: Decimal

class Model(pydantic.BaseModel):
    tree: Json
    user: UserId
    @pydantic.field_validator("user")
    @classmethod
    def positive(cls, user):
        return abs(user)

MODELS = pydantic.TypeAdapter(list[Model])

class Event(msgspec.Struct, tag=True, kw_only=True, rename="camel", frozen=True):
    user_id: UserId = UserId(0)

class Click(Event, omit_defaults=True):
    x: Annotated[int, msgspec.Meta(ge=0)]
    trail: list[Click] = []
    note: str = msgspec.field(default_factory=lambda: Click.__name__, name="n")
    KIND: typing.ClassVar[str] = "mouse"
    def __post_init__(self):
        if self.x == 13:
            raise ValueError("unlucky")
    def doubled(self) -> Decimal:
        return 2 * self.x

class Drag(Click, array_like=True):
    y: int = 5

class Box[T](msgspec.Struct, order=True):
    item: T

class Point(msgspec.Struct):
    x: int
    y: int = 0
    __match_args__ = ("y",)

class Node(msgspec.Struct):
    children: list["Node"] = []

def smallest[T: int, *Rest](values: list[T], price: Decimal) -> T:
    return min(values)

def same[T](value: T) -> T:
    return value

def source(definition):
    return annotationlib.get_annotations(definition, format=annotationlib.Format.STRING)

def text(definition):
    found = annotationlib.get_annotations(definition, format=annotationlib.Format.FORWARDREF)
    return {name: getattr(each, "__forward_arg__", None) or repr(each) for name, each in found.items()}

def outcome(probe):
    try:
        return repr(probe())
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""
PROBES = [
    "double(2), never_looked_at(1), cached(2), made(), Config.of(1), Base().f(2), Item(1), Link(1, Link(2))",
    "text(Config), text(Base), text(Pair), text(Sized), list(text(Wider)), list(text(Link)), text(cached)",
    "get_type_hints(Row), Row.__required_keys__, sorted(Wider.__optional_keys__), Pair(1)",
    "list(text(double)), [each.name for each in dataclasses.fields(Link)], Link.__type_params__[0].__bound__",
    "Count.__value__, Json.__value__, Tree.__value__, Tree[int], Money.__name__, Count.__module__",
    "Tree.__type_params__[0].__constraints__, Tree.__type_params__[2].__default__, UserId, UserId(1), Old",
    "msgspec.convert([1], list[Count]), MODELS.validate_python([{'tree': [[1]], 'user': '-2'}])",
    "Click(1), Click(2).doubled(), Click.KIND, Drag(1, [], 'a', 2, user_id=3), Box(1) < Box(2)",
    "msgspec.json.encode([Click(1, user_id=4), Drag(2)]), msgspec.convert({'item': 1}, Box[float])",
    "msgspec.convert({'type': 'Click', 'x': 1, 'trail': [{'x': 2, 'userId': 3}]}, Event | Click)",
    "Point(1, 2).__match_args__, Point.__match_args__, msgspec.convert({'children': [{}]}, Node)",
    "smallest.__type_params__[0].__bound__, logged.__type_params__, text(smallest)",
    "same.__annotations__['return'] is same.__type_params__[0], inspect.signature(same)",
    "list(map(source, [smallest, double, cached, Config, Config.of, Pair, Wider, Link, Click]))",
    "Click(13)",
    "Drag(13)",
    "Event(1)",
    "msgspec.convert({'x': -1}, Click)",
    "setattr(Click(1), 'x', 2)",
]


def test_workers_see_what_the_script_sees(tmp_path):
    probes = "".join(f"    lambda: ({probe}),\n" for probe in PROBES)
    script = f"{DEFINITIONS}\nprobes = [\n{probes}]\n" + textwrap.dedent("""
        for probe in probes * 2:  # The second time, the script has used them too.
            [theirs] = ad.range(1).map(lambda _: outcome(probe)).collect()
            assert theirs == outcome(probe), (theirs, outcome(probe))
            print(theirs.partition(":")[0] if "Error" in theirs else "")

        clicks = ad.range(4).map(lambda n: Drag(n, [Click(n)])).repartition(3).collect()
        assert clicks == [Drag(n, [Click(n)]) for n in range(4)]
        assert ad.from_iterable(clicks).map(Click.doubled).sum() == 12

        @ad.program
        async def scale(inputs: absent.Inputs, by: Decimal = 2) -> absent.Stream:
            async for n in inputs:
                yield by * n
        assert ad.from_graph(ad.range(3).to_graph() >> scale).sum() == 6
        assert ad.range(3).map(double).map(cached).sum() == 6
    """)
    errors = ["ValueError", "ValueError", "TypeError", "ValidationError", "AttributeError"]
    assert run_script(tmp_path, script, command=PYTHON).stdout.split() == errors * 2


def test_a_comment_does_not_void_a_checkpoint_and_a_new_default_does(tmp_path):
    def run(definitions):
        ending = f"""
probe = lambda: ({", ".join(PROBES[:13])})
ad.range(1).map(lambda _: [outcome(probe), open("calls", "a").write(".")]).count()
"""
        run_script(tmp_path, definitions + ending, env={"ADRYAD_CHECKPOINT": "kept"})
        return len((tmp_path / "calls").read_text())

    assert run(DEFINITIONS) == run("# A comment.\n" + DEFINITIONS) == 1
    assert run(DEFINITIONS.replace("y: int = 5", "y: int = 6")) == 2
    assert run(DEFINITIONS.replace("type Json = int", "type Json = float")) == 3
    assert run(DEFINITIONS.replace("abs(user)", "-user")) == 4


POSTPONED = """
from __future__ import annotations
import asyncio, dataclasses, datetime, decimal, typing
from typing import Annotated, ClassVar, Literal, NamedTuple, TypedDict
import msgspec, pydantic
import adryad as ad

Age = Annotated[int, pydantic.Field(gt=0)]

class Span(NamedTuple):
    start: decimal.Decimal

class Extra(TypedDict):
    span: Span
    note: typing.NotRequired[Literal["Span"]]

@dataclasses.dataclass
class Leaf:
    extra: Extra

class Tree[T](msgspec.Struct):
    item: T
    datetime: datetime.date | None = None
    children: list["Tree[T]"] = []
    LIMIT: ClassVar[Age] = 1

class Unused(msgspec.Struct):
    part: Undefined

class Person(pydantic.BaseModel):
    age: int
    friends: list[Person] = []

@pydantic.validate_call(validate_return=True)
def factorial(n: int) -> float:
    return n * factorial(n - 1) if n else 1

@pydantic.validate_call(config={"defer_build": True, "str_to_upper": True})
def greet(person: Person, age: Age, word: str = "hi"):
    return person, age, word

@pydantic.validate_call(validate_return=True)
async def fetch(n: int) -> float:
    return n

class Scale:
    @pydantic.validate_call
    def of(self, n: int):
        return 2 * n

def probe(_):
    tree = {"item": {"extra": {"span": ["1.5"], "note": "Span"}}, "datetime": "2020-01-02"}
    found = [msgspec.convert(tree | {"children": [tree]}, Tree[Leaf]), Unused(1), Scale().of("2")]
    found += factorial("3"), greet({"age": "1", "friends": [{"age": 2}]}, "3", "a"), asyncio.run(fetch("1"))
    try:
        greet({"age": 1}, 0)
    except pydantic.ValidationError as error:
        found.append(error.errors())
    open("calls", "a").write(".")
    return repr(found)

theirs = ad.range(1).map(probe).first()
print(len(open("calls").read()))
assert theirs == probe(0), theirs
"""


def test_annotations_written_as_text_serve_to_decode_and_to_validate(tmp_path):
    def calls(script):
        (tmp_path / "calls").write_text("")
        (tmp_path / "job.py").write_text(script)
        return int(run(tmp_path, *LOCAL, "job.py", env={"ADRYAD_CHECKPOINT": "kept"}).stdout)

    assert [calls(POSTPONED), calls("# A comment." + POSTPONED)] == [1, 0]
    assert (
        calls(POSTPONED.replace("gt=0", "gt=1"))
        == calls(POSTPONED.replace('upper": True', 'lower": True'))
        == 1
    )


def test_a_validated_function_is_a_step():
    import pydantic

    @pydantic.validate_call
    def double(n: int):
        return 2 * n

    @pydantic.validate_call
    async def halve(n: float):
        return n / 2

    assert ad.from_iterable(["1", "2"]).map(double).map(str).map(halve).collect() == [1.0, 2.0]


def test_an_annotation_that_cannot_travel_is_named():
    lock = threading.Lock()

    def guarded(n: Annotated[int, lock]):
        return n

    with pytest.raises(ad.CaptureError, match=r"`__annotations__ -> \['n'\].*which is a _thread.lock"):
        ad.range(1).map(guarded)


def test_an_alias_serves_in_a_schema(tmp_path):
    type Count = int | None
    (tmp_path / "rows.csv").write_text("a,b\n1,x\n,y\n")
    rows = ad.read_csv(tmp_path / "rows.csv", schema={"a": Count, "b": str})
    assert rows.collect() == [{"a": 1, "b": "x"}, {"a": None, "b": "y"}]


def test_a_union_is_not_shown_as_the_type_of_records():
    def parse(n) -> int | None:
        return n

    shown = str(ad.range(3).map(parse).explain())
    assert "parse" in shown and "Union" not in shown


def test_constant_slices_travel_and_compare_equal():
    def start(word):
        return word[:1], [each[::-1] for each in (word[1:],)], (lambda: word[-1:])()

    assert ad.from_iterable(["abc"]).map(start).collect() == [start("abc")]
    assert ad.range(1).map(lambda _: lambda word: word[:2]).first()("abc") == "ab"
    before, held = Captured(start), [start.__code__.co_consts, *start.__code__.co_consts]
    assert held and Captured(start) == before


# The two tests below are collected only where the language has what they use.
if sys.version_info >= (3, 15):

    def test_lazy_imports(tmp_path):
        (tmp_path / "config.py").write_text(
            "lazy import json\nLIMIT = 1\ndef show(): return json.dumps(LIMIT)"
        )
        script = """
            lazy import config, xml.dom.minidom
            lazy from fractions import Fraction
            numbers = ad.range(1).map(lambda n: (Fraction(1, 2), xml.dom.minidom.__name__, config.show()))
            print(numbers.collect())
        """
        assert run_script(tmp_path, script).stdout == "[(Fraction(1, 2), 'xml.dom.minidom', '1')]\n"

    def test_frozendicts_are_keys_and_stay_in_tables(tmp_path):
        from builtins import frozendict

        def key(n):
            return frozendict(a=None, b=n % 3) if n % 2 else frozendict(b=n % 3, a=None)

        keys = ad.range(600, partitions=6).map(key)
        assert dict(keys.count_by().collect()) == {key(n): 200 for n in range(3)}
        keys.write_table(tmp_path / "table")
        assert repr(ad.read_table(tmp_path / "table").collect()) == repr(list(map(key, range(600))))
