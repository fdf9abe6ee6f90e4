"""What a class does as an instance is made is not done again when the instance travels."""

from support import run_script

STRUCTS = """
import msgspec

def force_twice(self):
    msgspec.structs.force_setattr(self, "n", 2 * self.n)

class Plain(msgspec.Struct):
    n: int
    def __post_init__(self):
        self.n *= 2

class Child(Plain, kw_only=True, gc=False):
    m: int = 1

class Frozen(msgspec.Struct, frozen=True, cache_hash=True):
    n: int
    __post_init__ = force_twice

class Open(msgspec.Struct, dict=True):
    n: int
    def __post_init__(self):
        self.n, self.given, self.itself = 2 * self.n, self.n, self
"""
OTHERS = """
import collections, dataclasses
import attrs, pydantic

def twice(self):
    object.__setattr__(self, "n", 2 * self.n)

@dataclasses.dataclass
class Data:
    n: int
    __post_init__ = twice

@dataclasses.dataclass(frozen=True, slots=True)
class FrozenData:
    n: int
    __post_init__ = twice

@dataclasses.dataclass(slots=True)
class Hooked:
    n: int
    def __setattr__(self, name, value):
        object.__setattr__(self, name, 2 * value)

@attrs.define
class Defined:
    n: int = attrs.field(converter=lambda n: 2 * n)

@attrs.frozen
class FrozenAttrs:
    n: int
    __attrs_post_init__ = twice

class Model(pydantic.BaseModel):
    n: int
    def model_post_init(self, context):
        self.n *= 2

@pydantic.dataclasses.dataclass
class Validated:
    n: int
    __post_init__ = twice

class Pair(collections.namedtuple("Pair", "n")):
    def __new__(cls, n):
        return super().__new__(cls, 2 * n)

KINDS = Plain, Child, Frozen, Open, Data, FrozenData, Hooked, Defined, FrozenAttrs, Model, Validated, Pair
"""


def test_records_keep_their_fields(tmp_path):
    script = """
for kind in KINDS:
    held = kind(n=5)
    for count in (2, 100):  # A long batch may travel as columns.
        wanted = [kind(n=n) for n in range(count)]
        made = ad.range(count, partitions=1).map(lambda n: kind(n=n)).repartition(2).persist()
        assert sorted(made.collect(), key=lambda each: each.n) == wanted, kind
        added = ad.from_iterable(wanted).map(lambda each: each.n + held.n)
        assert added.collect() == [2 * n + 10 for n in range(count)], kind

class Noted(msgspec.Struct, dict=True):
    n: int

def noted(n):
    (record := Noted(n)).note = "kept"
    return record, Open(n)

[(record, other)] = ad.from_iterable([3]).map(noted).collect()
assert (record.note, other.given, other.itself is other) == ("kept", 3, True)
assert dict(ad.range(4).map(lambda n: Frozen(n % 2)).count_by().collect()) == {Frozen(0): 2, Frozen(1): 2}

import settings
settings.LIMIT = settings.Limit(4)
assert ad.range(1).map(lambda _: settings.LIMIT.n).first() == 8
"""
    (tmp_path / "settings.py").write_text("""
import msgspec
class Limit(msgspec.Struct):
    n: int
    def __post_init__(self):
        self.n *= 2
LIMIT = Limit(1)
""")
    run_script(tmp_path, STRUCTS + OTHERS + script)


def test_a_checkpoint_keeps_their_fields_and_tells_them_apart(tmp_path):
    script = """
import os, time

class Noted(msgspec.Struct, dict=True):
    n: int

def paid(record):
    time.sleep(0.01)
    print("paid")
    yield from (kind(n=record.note) for kind in (Plain, Open))

(record := Noted(0)).note = int(os.environ["NOTE"])
print(set(ad.from_iterable([record]).flat_map(paid).map(lambda made: made.n + {}).collect()))
"""

    def said(note, added):
        variables = {"ADRYAD_CHECKPOINT": "kept", "NOTE": str(note)}
        return sorted(run_script(tmp_path, STRUCTS + script.format(added), env=variables).stdout.split())

    assert [said(1, 0), said(1, 5), said(2, 5)] == [["paid", "{2}"], ["{7}"], ["paid", "{9}"]]
