"""The analysis of operations on objects: reading their parts, changing them and sharing them."""

import ast
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum
from functools import cached_property
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from adryad.introspection import resolved
from adryad.udf.analysis import classes, library
from adryad.udf.analysis.data import holds_data, is_constant, is_data
from adryad.udf.analysis.findings import Findings
from adryad.udf.analysis.values import (
    FOREIGN,
    PLAIN,
    Arguments,
    Bound,
    Closure,
    Derived,
    Inside,
    Known,
    Made,
    Origin,
    Source,
    State,
    Value,
    marks_of,
    objects_in,
    one,
    state_of,
)

MOST_ITEMS = 32  # A captured container's items are told apart up to this many.
MOST_STEPS = 100_000  # A few tenths of a second.
ABSENT: Any = object()


def union(values: Iterable[Value]) -> Value:
    return PLAIN.union(*values)


def _can_change(origin: Origin) -> bool:
    """The environment can, but it is the worker's own."""
    if isinstance(origin, Known):
        is_fixed = type(origin.obj) in (tuple, frozenset) or inspect.isroutine(origin.obj)
        return bool(origin.state) and not is_fixed and origin.obj is not os.environ
    return not isinstance(origin, Bound | Closure)


def _may_have_hooks(origin: Origin) -> bool:
    if isinstance(origin, Known):
        return classes.is_own(type(origin.obj))
    return origin is Source.ARGUMENT or isinstance(origin, Inside) or bool(getattr(origin, "cls", None))


class TooLarge(Exception):
    """The code is too much to analyse."""


class Objects(ABC):
    def __init__(self) -> None:
        self.found = Findings()
        self.heap = self.found.heap
        self._fetched: dict[tuple[int, str], Any] = {}
        self._steps = 0
        self.definition: ast.AST = ast.Pass()  # The parameters of the function at hand, which stand for it.
        self._items: dict[Known, Value] = {}
        self.filling: set[ast.AST] = set()  # The lookups and stores of caches.
        self.is_ambiguous = False  # Whether the method at hand may be that of something that is no state.

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, site: ast.AST) -> Value: ...

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise TooLarge

    @cached_property
    def _own_classes(self) -> list[type]:
        return list(classes.own_classes())

    # Captured objects

    def known(self, obj: Any, place: State) -> Value:
        """A captured object, reached through `place`."""
        obj = resolved(obj)
        if type(obj) in (str, int, float, bool, bytes, type(None)):
            return PLAIN
        is_fixed = type(obj) in library.ATOMS or issubclass(type(obj), Enum)
        self.found.reached[state := replace(place, key=id(obj))] = obj
        return one(Known(id(obj), obj, None if is_fixed else state))

    def load(self, place: State, obj: Any) -> Value:
        """A variable or an attribute, which has `obj` until the code assigns it."""
        self.found.reached.setdefault(place, None)
        before = PLAIN if obj is ABSENT else self.known(obj, place)
        return before | self._stored_in(place) | one(Derived(place))

    def _stored_in(self, state: State) -> Value:
        """What the code makes, or is given, is part of a state once it is stored there."""
        stored = objects_in(self.heap.load(state))
        return frozenset(Inside(state) if isinstance(x, Made) or x is Source.ARGUMENT else x for x in stored)

    def store(self, state: State, value: Value, is_sure: bool = True) -> None:
        self.found.note_write(state, is_sure)
        self.keep(state, value)

    def keep(self, state: State, value: Value) -> None:
        self.heap.store(state, value)
        self.found.observed |= self.states_behind(value) - {state, state.whole}

    def memoized(self, state: State, result: Value) -> Value:
        """What `functools` keeps of a call is given to later calls too."""
        self.found.memoized.add(state)
        self.heap.store(state, result)
        made = {each for each in result if isinstance(each, Made)}
        return result - made | (one(Inside(state)) | self.derived(result) if made else PLAIN)

    # Parts

    def items(self, value: Value) -> Value:
        """What indexing or iterating may give."""
        self.spend(len(value))
        return union(map(self._items_of, value))

    def _items_of(self, origin: Origin) -> Value:
        match origin:
            case Made():
                return self.heap.load(origin)
            case Inside(state):
                return one(origin) | self._stored_in(state) | one(Derived(state))
            case Known(state=State() as state):
                if origin not in self._items:
                    self._items[origin] = self._captured_items(origin.obj, state)
                return self._items[origin] | self._stored_in(state) | one(Derived(state))
        return (
            one(origin)
            if isinstance(origin, Derived) or origin is Source.ARGUMENT or origin is Source.FOREIGN
            else PLAIN
        )

    def _captured_items(self, obj: Any, state: State) -> Value:
        if issubclass(type(obj), type | ModuleType) or inspect.isroutine(obj):
            return PLAIN
        if not isinstance(obj, library.CONTAINERS) or (
            classes.is_own(type(obj)) and not isinstance(obj, tuple)
        ):
            return one(Inside(state))
        items = [*obj, *obj.values()] if isinstance(obj, Mapping) else list(obj)
        if is_constant(items):
            return PLAIN
        if len(items) > MOST_ITEMS:
            return one(Inside(state))
        objects = frozenset(Known(id(each), each, state) for each in items if type(each) not in library.ATOMS)
        self.found.contents |= {(state, State(each.identity, state.name)) for each in objects}
        return objects

    def all_within(self, value: Value) -> Value:
        """Its items, theirs, and so on."""
        found = fresh = self.items(value)
        while fresh := self.items(fresh) - found:
            found |= fresh
        return found

    def attribute(self, value: Value, name: str, site: ast.AST) -> Value:
        return union(self._attribute_of(each, name, site) for each in value)

    def _attribute_of(self, origin: Origin, name: str, site: ast.AST) -> Value:
        match origin:
            case Known(obj=obj, state=state) if state or issubclass(type(obj), Enum):
                return self._captured_attribute(origin, name, site)
            case Made(cls=type() as cls) if name == "__class__":
                return self.known(cls, State(None, cls.__name__, cls))
            case Made(cls=type() as cls) if (found := classes.member(cls, name, ABSENT)) is not ABSENT:
                bound = self.bind(found, origin, cls, site)
                return (
                    self._class_attribute(cls, name, site) | self.items(one(origin))
                    if bound is None
                    else bound
                )
            case Made(cls=type()):
                return self.items(one(origin)) | self.hook(origin, "__getattr__", site)
            case Source.ARGUMENT | Inside():
                return self._guessed_attribute(origin, name, site)
            case Derived():
                return one(origin)
            case Bound() | Closure():  # If it is no method, the value has it as a part of its object too.
                return PLAIN
        return self.items(one(origin)) | one(Bound(origin, name))

    def _guessed_attribute(self, origin: Origin, name: str, site: ast.AST) -> Value:
        found = self.items(one(origin)) | one(Bound(origin, name))
        with self.found.guessing():
            for cls in self._own_classes:
                for each in {name, "__getattr__"} & vars(cls).keys():
                    bound = self.bind(vars(cls)[each], origin, cls, site) or PLAIN
                    found |= bound if each == name else self.call(bound, Arguments([PLAIN]), site)
        return found

    def place_of(self, holder: Known, name: str) -> State:
        state = holder.state or State(holder.identity, "")
        if issubclass(type(holder.obj), ModuleType):
            return State((id(vars(holder.obj)), name), f"{state.name}.{name}", holder.obj, (name,))
        is_itself = state.key == holder.identity and not issubclass(type(holder.obj), FunctionType)
        path = (*state.path, name) if is_itself else state.path
        return State((holder.identity, name), f"{state.name}.{name}", state.owner, path, state)

    def _fetch(self, obj: Any, name: str) -> Any:
        """The same object each time, where `getattr` might make a new one."""
        return self._fetched.setdefault((id(obj), name), getattr(obj, name, ABSENT))

    def _class_attribute(self, cls: type, name: str, site: ast.AST) -> Value:
        return self.attribute(self.known(cls, State(None, cls.__name__, cls)), name, site)

    def _captured_attribute(self, holder: Known, name: str, site: ast.AST) -> Value:
        obj, place = holder.obj, self.place_of(holder, name)
        if issubclass(type(obj), ModuleType):  # Its `__getattr__` only imports, if it has one.
            found = self._fetch(obj, name)
            if classes.is_own_module(obj.__name__):
                return self.load(place, found)
            is_own_state = found is ABSENT or (is_data(found) and not callable(found))
            return FOREIGN if is_own_state else self.known(found, place)
        found = inspect.getattr_static(obj, name, ABSENT)
        if issubclass(type(obj), type):
            if isinstance(found, classmethod | staticmethod) and classes.is_followed(found.__func__):
                return self.bind(found, holder, obj, site) or PLAIN
            return self.load(place, found if classes.is_own(obj) else self._fetch(obj, name))
        if name == "__class__":
            return self.known(type(obj), State(None, type(obj).__name__, type(obj)))
        if found is ABSENT:
            is_dynamic = classes.member(type(obj), "__getattr__") and not classes.is_own(type(obj))
            parts = self.items(one(holder)) | self.fresh() | one(Bound(holder, name)) if is_dynamic else PLAIN
            return self.load(place, ABSENT) | self.hook(holder, "__getattr__", site) | parts
        if found is not classes.member(type(obj), name, ABSENT):
            return self.load(place, found)
        if isinstance(found, MemberDescriptorType):
            return self.load(place, self._fetch(obj, name))
        if (bound := self.bind(found, holder, type(obj), site)) is not None:
            return bound
        return self.load(place, ABSENT) | self._class_attribute(type(obj), name, site)

    def bind(self, member: Any, receiver: Origin, cls: type, site: ast.AST) -> Value | None:
        """A class's member as an instance gives it. None for plain data."""
        is_sure, name = self.found.is_sure, cls.__name__
        if isinstance(member, staticmethod):
            return self.known(member.__func__, State(None, name))
        if isinstance(member, classmethod):
            (owner,) = self.known(cls, State(None, name, cls))
            return self.bind(member.__func__, owner, cls, site)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            if not classes.is_followed(getter):
                return self.items(one(receiver))
            result = self.call(one(Bound(receiver, getter, is_sure)), Arguments(), site)  # type: ignore[arg-type]
            if isinstance(member, cached_property) and isinstance(receiver, Known):
                return self.memoized(self.place_of(receiver, member.attrname or ""), result)
            return result
        if not hasattr(type(member), "__get__") or isinstance(member, MemberDescriptorType):
            return None
        if not callable(member):
            return self.items(one(receiver))
        if type(member).__module__ == "functools":
            member = getattr(member, "__wrapped__", member)
        is_python = isinstance(member, FunctionType) and classes.is_own(cls)
        return one(Bound(receiver, member if is_python else getattr(member, "__name__", ""), is_sure))

    def hook(self, origin: Origin, name: str, site: ast.AST, *given: Value) -> Value:
        """Call the special method of this name, where the user has written one."""
        is_guess = origin is Source.ARGUMENT or isinstance(origin, Inside)
        if is_guess:
            methods = [vars(cls).get(name) for cls in self._own_classes]
        else:
            cls = type(origin.obj) if isinstance(origin, Known) else getattr(origin, "cls", None)
            methods = [classes.member(cls, name)] if cls else []
        own = [each for each in methods if classes.is_followed(each) and not classes.is_generated(each)]
        callee = frozenset(Bound(origin, each, not is_guess) for each in own)  # type: ignore[arg-type]
        return self.call(callee, Arguments(list(given)), site) if own else PLAIN

    def hooks(self, value: Value, names: str, site: ast.AST, *given: Value) -> Value:
        typed = [each for each in value if _may_have_hooks(each)]
        return union(self.hook(each, name, site, *given) for each in typed for name in names.split())

    def probe(self, origin: Origin, site: ast.AST) -> None:
        """The code asks whether a key is there."""
        if isinstance(origin, Known) and origin.state and site not in self.filling:
            self.found.inspected.add(origin)

    # Effects

    def make(self, site: ast.AST, contents: Value, cls: type | None = None) -> Value:
        self.heap.store(made := Made(site, cls), contents)
        return one(made)

    def fresh(self) -> Value:
        """A new object that holds only new objects. One origin stands for all of a function's."""
        return self.make(self.definition, one(Made(self.definition)))

    def change(self, target: Value, stored: Value, is_sure: bool = True, site: ast.AST | None = None) -> None:
        for each in target:
            is_environment = isinstance(each, Known) and each.obj is os.environ
            if is_environment and (state := state_of(each)) and state in self.states_behind(stored):
                self.store(state, stored)  # It counts there, where most code only sets an option.
                self.found.observed.add(state)
        objects = list(filter(_can_change, objects_in(target)))
        is_sure = is_sure and (all(map(state_of, objects)) or len(objects) == 1)
        self.found.changed += objects
        if site not in self.filling:
            self.doubt_foreign(target)
        for each in objects:
            if isinstance(each, Known | Inside) and each.state:
                self._change_state(each, each.state, stored, is_sure, site in self.filling)
            elif isinstance(each, Made):
                self.heap.store(each, stored)
            elif each is Source.ARGUMENT:
                self.found.note_change_of_argument(is_sure)
                self.observe(stored)
            else:
                self.observe(stored)

    def _change_state(
        self, target: Known | Inside, state: State, stored: Value, is_sure: bool, fills: bool
    ) -> None:
        is_found = self.found.is_sure or isinstance(target, Known)
        # Else it is a guess that the state holds an object of the class whose method this is.
        is_likely = is_found or any(getattr(each, "cls", None) for each in self.heap.load(state))
        if fills and is_likely:
            self.found.fills.append(state)
            self.found.filled.add(target)
        elif self._is_table_of_options(target) and self.is_option(state, stored):
            return self.observe(stored)
        elif is_sure and is_found and not self.is_ambiguous:
            self.found.note_write(state)
        else:
            self.found.exposed.add(state)
            if is_likely:
                self.found.note_ambiguous_write(state)
        return self.keep(state, stored)

    def _is_table_of_options(self, origin: Origin) -> bool:
        """Whether it is a mapping in a library's object, such as a session's headers."""
        if not (isinstance(origin, Known) and isinstance(origin.obj, Mapping) and origin.state):
            return False
        holder = self.found.reached.get(origin.state.whole) if origin.state.whole else None
        return not (
            holder is None or callable(holder) or isinstance(holder, ModuleType) or holds_data(holder)
        )

    def is_option(self, state: State, value: Value) -> bool:
        """Whether each call would set a part of a library's object to the same value."""
        return self.derived(value, inspects=False).isdisjoint(map(Derived, (None, *state.and_wholes)))

    def doubt_foreign(self, changed: Value) -> None:
        """A library's object that the code changes may be one that it has kept in a variable."""
        for each in marks_of(changed) if Source.FOREIGN in changed else ():
            if isinstance(each, Derived) and each.state and Source.FOREIGN in self.heap.load(each.state):
                self.found.exposed.add(each.state)

    def _reachable(self, value: Value) -> Iterator[Origin]:
        """It, and all that it holds and that the code put there."""
        pending, seen = list(value), set(value)
        for origin in pending:
            yield origin
            inner = self.heap.load(origin) if isinstance(origin, Made) else PLAIN
            inner = one(origin.receiver) if isinstance(origin, Bound) else inner
            pending += inner - seen
            seen |= inner
        self.spend(len(seen))

    def derived(self, value: Value, *, inspects: bool = True) -> Value:
        """The marks of a value that is computed from all of this one."""
        marks: set[Hashable] = set()
        for each in self._reachable(value):
            if isinstance(each, Derived):
                marks.add(each.state)
            elif each is Source.ARGUMENT:
                marks.add(None)
            elif state := state_of(each):
                marks.add(state)
                if inspects and isinstance(each, Known):
                    self.found.inspected.add(each)
        return frozenset(map(Derived, marks))  # type: ignore[arg-type]

    def states_behind(self, value: Value) -> set[State]:
        return {each.state for each in self.derived(value) if isinstance(each, Derived) and each.state}

    def observe(self, value: Value) -> None:
        self.found.observed |= self.states_behind(value)

    def expose(self, value: Value, site: ast.AST) -> None:
        """Hand a value to code that is not analysed. That may change it, and call what it holds."""
        self.observe(value)
        for each in list(self._reachable(value)):
            obj = each.obj if isinstance(each, Known) else None
            self.found.changed.append(each)
            if each is Source.ARGUMENT:
                self.found.note_change_of_argument(False)
            elif isinstance(each, Made):
                self.heap.store(each, FOREIGN)
            elif isinstance(each, Closure | Bound) or classes.is_followed(obj):
                if not isinstance(getattr(each, "method", None), str):
                    with self.found.guessing():
                        self.observe(
                            self.call(one(each), Arguments(unplaced=FOREIGN | marks_of(value)), site)
                        )
            elif (state := state_of(each)) and (isinstance(each, Inside) or holds_data(obj)):
                self.found.exposed.add(state)
