"""Abstract values: for each expression, the set of things that it may be."""

import ast
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum
from types import FunctionType
from typing import Any

from msgspec import Struct


@dataclass(frozen=True)
class State:
    """Something that outlasts a call: a variable, an attribute, or an object with all that it contains."""

    key: Hashable
    name: str = field(compare=False)
    # The way to it, in any process: a variable of `owner` if that is a function, and then attributes.
    owner: Any = field(compare=False, default=None)
    path: tuple[str, ...] = field(compare=False, default=())
    whole: State | None = field(compare=False, default=None)  # The object whose attribute it is.

    @property
    def and_wholes(self) -> list[State]:
        return [self, *(self.whole.and_wholes if self.whole else ())]


class Source(Enum):
    ARGUMENT = "the argument, or a part of it"
    FOREIGN = "whatever code that was not analysed returns"
    AWAITABLE = "a coroutine, or the like"


@dataclass(frozen=True)
class Known:
    """An object that the function has captured."""

    identity: int
    obj: Any = field(compare=False)
    state: State | None = None  # None for what cannot change.


class Inside(Struct, frozen=True):
    """Some part of a state, of unknown type."""

    state: State


class Derived(Struct, frozen=True):
    """Marks a value that was computed from a state; or from the argument, if that is None."""

    state: State | None


class Made(Struct, frozen=True):
    """The objects that one place in the code creates."""

    site: ast.AST
    cls: type | None = None  # If it is one of the user's own.


@dataclass(frozen=True)
class Closure:
    """A function that the analysed code defines."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    frame: Any = field(compare=False)  # The `Frame` that defined it, whose variables hold values in turn.


class Bound(Struct, frozen=True):
    """A method with its receiver. Of any but a Python function, only the name is known."""

    receiver: Origin
    method: FunctionType | str
    is_sure: bool = True  # False if the receiver's class is a guess.


type Origin = Source | Known | Inside | Derived | Made | Closure | Bound
type Value = frozenset[Origin]

PLAIN: Value = frozenset()  # An immutable value that depends on nothing.
ARGUMENT: Value = frozenset({Source.ARGUMENT})
FOREIGN: Value = frozenset({Source.FOREIGN})
AWAITABLE: Value = frozenset({Source.AWAITABLE})


def one(origin: Origin) -> Value:
    return frozenset({origin})


def state_of(origin: Origin) -> State | None:
    return origin.state if isinstance(origin, Known | Inside) else None


def objects_in(value: Value) -> list[Origin]:
    return [each for each in value if not isinstance(each, Derived)]


def marks_of(value: Value) -> Value:
    return frozenset(each for each in value if isinstance(each, Derived))


class Heap:
    """What has been stored where. Slots only grow, and the analysis repeats until none grows after a read."""

    def __init__(self) -> None:
        self._slots: defaultdict[Hashable, Value] = defaultdict(frozenset)
        self._read: set[Hashable] = set()
        self.is_stale = False

    def load(self, slot: Hashable) -> Value:
        self._read.add(slot)
        return self._slots[slot]

    def store(self, slot: Hashable, value: Value) -> None:
        if not value <= self._slots[slot]:
            self._slots[slot] |= value
            self.is_stale |= slot in self._read

    def start_again(self) -> None:
        self._read.clear()
        self.is_stale = False


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    unplaced: Value = PLAIN  # From `*` and `**`, so any parameter may get them.

    def after(self, *first: Value) -> Arguments:
        return Arguments([*first, *self.positional], self.named, self.unplaced)

    def rest(self) -> Arguments:
        return Arguments(self.positional[1:], self.named, self.unplaced)

    @property
    def first(self) -> Value:
        return self.positional[0] if self.positional else self.unplaced

    @property
    def all(self) -> Value:
        return self.unplaced.union(*self.positional, *self.named.values())

    @property
    def key(self) -> tuple[object, ...]:
        return *self.positional, *self.named.items(), self.unplaced
