"""The analysis of calls: into the user's code, of known library functions, and of anything else."""

import ast
import collections
import dataclasses
import inspect
from abc import abstractmethod
from collections.abc import Collection, Hashable, MutableMapping, MutableSequence, MutableSet
from enum import Enum
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from adryad.introspection import CACHED_FUNCTION, is_async, is_dispatcher, variables
from adryad.udf.analysis import classes, library
from adryad.udf.analysis.data import holds_data, is_data
from adryad.udf.analysis.frames import Frame, all_variables, variable
from adryad.udf.analysis.library import Behaviour
from adryad.udf.analysis.objects import Objects, union
from adryad.udf.analysis.values import (
    AWAITABLE,
    FOREIGN,
    PLAIN,
    Arguments,
    Bound,
    Closure,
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
from adryad.udf.source import tree_of

_GENERATES = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_READING_HOOKS = "__str__ __repr__ __format__ __len__ __bool__ __hash__ __eq__ __lt__ __gt__ __add__ __mul__"


class Calls(Objects):
    def __init__(self) -> None:
        super().__init__()
        self._results: dict[Hashable, Value] = {}
        self._changes: dict[Hashable, set[Origin]] = {}
        self.lazy: dict[ast.stmt, tuple[ast.stmt, ast.expr]] = {}  # With their guards, and what those test.
        self._active: set[Hashable] = set()
        self.followed: set[FunctionType] = set()

    @abstractmethod
    def run(self, frame: Frame) -> None: ...

    def start_again(self) -> None:
        self._results.clear()
        self.found.changed.clear()
        self.heap.start_again()

    def call(self, callee: Value, arguments: Arguments, site: ast.AST) -> Value:
        objects = objects_in(callee)
        # An attribute of unknown type is there both as a method and as a part of its object.
        receivers = {
            each.receiver for each in objects if isinstance(each, Bound) and isinstance(each.method, str)
        }
        parts = self.items(frozenset(receivers))
        called = [each for each in objects if isinstance(each, Bound) or each not in parts]
        is_alone = len({getattr(each, "method", each) for each in called}) == 1
        is_method = all(isinstance(each, Bound) for each in called)
        if any(isinstance(each, Bound) and library.seems_to_change(each.method) for each in called):
            self.doubt_foreign(callee)
        is_ambiguous, result = not all(map(state_of, receivers)), PLAIN
        with self.found.guessing(
            is_method and len(called) > 1 and not (is_alone and self._all_captured(called))
        ):
            for each in called:
                before, self.is_ambiguous = self.is_ambiguous, is_ambiguous
                result |= self._call(each, arguments, site)
                self.is_ambiguous = before
        if not called:  # A method of an immutable value.
            return self.apply(Behaviour.COMPUTES, arguments.after(callee), site)
        return result if is_method else result | marks_of(callee)

    @staticmethod
    def _all_captured(methods: list[Origin]) -> bool:
        return all(isinstance(each, Bound) and state_of(each.receiver) for each in methods)

    def _call(self, callee: Origin, arguments: Arguments, site: ast.AST) -> Value:
        match callee:
            case Closure():
                return self._enter(Frame(callee.node, callee.frame.function, callee.frame), arguments, site)
            case Bound(receiver, str(name)):
                return self._method(receiver, name, arguments, site)
            case Bound(receiver, method):
                with self.found.guessing(not callee.is_sure):
                    return self._function(method, arguments.after(one(receiver)), site)
            case Known():
                return self._captured(callee, arguments, site)
            case Made(cls=type() as cls) if classes.member(cls, "__call__"):
                return self.hook(callee, "__call__", site, *arguments.positional)
            case Inside():
                self.observe(self.hook(callee, "__call__", site, *arguments.positional))
        return self.unknown(arguments.after(one(callee)), site)

    def _captured(self, callee: Known, arguments: Arguments, site: ast.AST) -> Value:
        obj = callee.obj
        kind, place = type(obj), callee.state or State(None, "")

        def part(name: str) -> Value:
            return self.known(getattr(obj, name), self.place_of(callee, name))

        if kind is CACHED_FUNCTION:
            return self.memoized(place, self.call(part("__wrapped__"), arguments, site))
        if issubclass(kind, partial) or library.is_a(obj, "toolz.functoolz", "curry"):
            bound = [self.known(each, self.place_of(callee, "args")) for each in obj.args]
            named = {
                name: self.known(each, self.place_of(callee, "keywords"))
                for name, each in obj.keywords.items()
            }
            given = Arguments([*bound, *arguments.positional], named | arguments.named, arguments.unplaced)
            return self.call(part("func"), given, site)
        receiver = (
            getattr(obj, "__self__", None)
            if kind in (MethodType, BuiltinFunctionType, MethodWrapperType)
            else None
        )
        if receiver is not None and not (
            issubclass(type(receiver), ModuleType | type) and kind is not MethodType
        ):
            name = "self" if kind is MethodType else place.name.removesuffix(f".{obj.__name__}")
            held = self.known(receiver, dataclasses.replace(self.place_of(callee, "__self__"), name=name))
            method = (
                obj.__func__ if kind is MethodType and classes.is_followed(obj.__func__) else obj.__name__
            )
            return self.call(frozenset(Bound(each, method) for each in held), arguments, site)
        if kind in (MethodDescriptorType, WrapperDescriptorType):
            methods = frozenset(Bound(each, obj.__name__) for each in objects_in(arguments.first))
            return self.call(methods | marks_of(arguments.first), arguments.rest(), site)
        if kind in library.GETTERS or library.is_a(obj, "adryad.expressions.language", "Expression"):
            return self.make(site, picked := self.all_within(arguments.all)) | picked
        if library.is_a(obj, "numpy", "ufunc") and len(arguments.positional) <= obj.nin:
            return self.apply(Behaviour.COMPUTES, arguments, site)
        if issubclass(kind, type) and (classes.is_own(obj) or classes.is_followed(obj.__init__)):
            return self._construct(obj, arguments, site)
        if classes.is_followed(method := classes.member(kind, "__call__")) and classes.is_own(kind):
            return self._function(method, arguments.after(one(callee)), site)
        result = self._function(obj, arguments, site)
        if Source.FOREIGN in result and _is_collection_class(obj):
            return self.make(site, result) | marks_of(result)
        return result

    def _function(self, function: Any, arguments: Arguments, site: ast.AST) -> Value:
        if not classes.is_followed(function):
            if behaviour := library.behaviour_of(function):
                return self.apply(behaviour, arguments, site)
        else:
            self.followed.add(function)
            if node := tree_of(function.__code__):
                return self._enter(Frame(node, function), arguments, site)
        if classes.is_generated(function):
            return self.apply(Behaviour.COLLECTS, arguments, site)
        if (visit := ("opaque", id(function))) not in self._active:
            self._active.add(visit)
            self._expose_variables(function, site)
            self._active.remove(visit)
        result = self.unknown(arguments, site, getattr(function, "__name__", ""))
        return result | AWAITABLE if is_async(function) else result

    def _expose_variables(self, function: Any, site: ast.AST) -> None:
        """Of a function without source, all; of a library's wrapper, the user's function inside it."""
        if classes.is_followed(function):
            self.found.exposed |= set(all_variables(function))
            self.found.has_opaque_generator |= bool(function.__code__.co_flags & _GENERATES)
            for name, value in variables(function).items():
                self.expose(self.load(variable(function, name), value), site)
        elif not library.is_a(function, "adryad.runtime.resources", "_PerWorker"):
            inner = [inspect.getattr_static(function, "__wrapped__", None)]
            inner += (
                inspect.getclosurevars(function).nonlocals.values() if type(function) is FunctionType else ()
            )
            inner += vars(function)["registry"].values() if is_dispatcher(function) else ()
            for each in filter(classes.is_followed, inner):
                with self.found.guessing():
                    self.observe(self._function(each, Arguments(unplaced=FOREIGN), site))

    def _enter(self, frame: Frame, arguments: Arguments, site: ast.AST) -> Value:
        node, found = frame.scope.node, self.found
        code = node, None if frame.outer else frame.function
        key = code, arguments.key, found.is_sure, found.guard, found.is_catching
        if code in self._active:
            self.heap.store(("given", code), arguments.all)
            return self.heap.load(("result", code))
        if key not in self._results:
            self._active.add(code)
            self._pass(frame, arguments, self.heap.load(("given", code)))
            outer, self.definition = self.definition, node.args
            start = len(found.changed)
            self.run(frame)
            self._changes[key] = set(found.changed[start:])
            del found.changed[start:]
            self.definition = outer
            self._active.remove(code)
            result = self.make(node, frame.yielded) if frame.scope.is_generator else frame.returned
            self._results[key] = result | AWAITABLE if isinstance(node, ast.AsyncFunctionDef) else result
            self.heap.store(("result", code), self._results[key])
        found.changed += self._changes[key]
        return self._results[key]

    def _pass(self, frame: Frame, arguments: Arguments, by_recursion: Value) -> None:
        declared, function = frame.scope.node.args, frame.function
        names = [each.arg for each in (*declared.posonlyargs, *declared.args)]
        given = dict(zip(names, arguments.positional, strict=False)) | arguments.named
        defaults = {} if frame.outer else variables(function)
        for name in frame.scope.parameters:
            if name not in given:
                place = State((id(function), name), name, function, (name,))
                default = self.known(defaults[name], place) if name in defaults else PLAIN
                given[name] = (
                    default | arguments.unplaced | self.heap.load(("default", frame.scope.node, name))
                )
        for rest in filter(None, (declared.vararg, declared.kwarg)):
            extra = (
                arguments.positional[len(names) :] if rest is declared.vararg else arguments.named.values()
            )
            given[rest.arg] = self.make(rest, union(extra) | arguments.unplaced | by_recursion)
        for name in frame.scope.parameters:
            frame.variables[name] = given[name] | by_recursion
            self.heap.store((frame.scope.node, name), frame.variables[name])

    def _construct(self, cls: Any, arguments: Arguments, site: ast.AST) -> Value:
        if issubclass(cls, Enum):
            return self.derived(arguments.all)
        made = self.make(site, PLAIN, cls)
        for name, receiver in (
            ("__new__", self.known(cls, State(None, cls.__name__, cls))),
            ("__init__", made),
        ):
            method = getattr(cls, name)
            if isinstance(method, FunctionType) and not classes.is_generated(method):
                self.change(made, self._function(method, arguments.after(receiver), site))
            elif name == "__init__":
                self.change(made, arguments.all | self.items(arguments.all))
        for each in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
            if each.default_factory is not dataclasses.MISSING and each.name not in arguments.named:
                factory = self.known(each.default_factory, State(None, f"{cls.__name__}.{each.name}"))
                self.change(made, self.call(factory, Arguments(), site))
        self.hooks(made, "__post_init__ __attrs_post_init__ model_post_init", site)
        return made

    def _method(self, receiver: Origin, name: str, arguments: Arguments, site: ast.AST) -> Value:
        """One that the user has not written."""
        given, behaviour = arguments.after(one(receiver)), library.METHODS.get(name)
        if receiver is Source.FOREIGN:
            is_harmless = behaviour is Behaviour.COMPUTES  # Its object has been asked for already.
            return (
                self.apply(Behaviour.COMPUTES, given, site) | FOREIGN
                if is_harmless
                else self.unknown(given, site, name)
            )
        if isinstance(receiver, Known) and (state := receiver.state):
            obj = receiver.obj
            if library.is_a(obj, "logging", "Logger", "LoggerAdapter"):
                return self.apply(Behaviour.REPORTS, arguments, site)
            if library.is_a(obj, "random", "Random") or library.is_a(
                obj, "numpy.random", "Generator", "RandomState"
            ):
                self.apply(Behaviour.SENSES, arguments, site)  # Each vertex has a stream of its own.
                return self.apply(
                    Behaviour.CHANGES if name == "shuffle" else Behaviour.PICKS, arguments, site
                )
            if library.is_a(obj, "os", "_Environ"):
                behaviour = Behaviour.COMPUTES if name == "get" else Behaviour.SENSES
                return self.apply(behaviour, arguments, site) | self.derived(one(receiver))
            if not (behaviour and (is_data(obj) or isinstance(obj, _CONTAINERS))):
                if library.CHANGING_NAME.fullmatch(name) or isinstance(obj, _CONTAINERS):
                    self.found.exposed.add(state)
                result = self.unknown(given, site, name)
                return result | AWAITABLE if is_async(inspect.getattr_static(obj, name, None)) else result
        elif isinstance(receiver, Known):
            behaviour = Behaviour.COMPUTES
        if self.found.is_catching and name in library.FAILS_IF_ABSENT:
            self.observe(one(receiver))
        if name in ("get", "__getitem__"):
            return (
                self.look_up(one(receiver), arguments.first, site, may_miss=name == "get")
                | arguments.rest().all
            )
        return self.apply(behaviour, given, site) if behaviour else self.unknown(given, site, name)

    def look_up(self, holder: Value, key: Value, site: ast.AST, *, may_miss: bool = False) -> Value:
        found = (
            self.items(holder) | self.derived(key) | self.hooks(holder, "__getitem__ __missing__", site, key)
        )
        for each in holder:
            if (state := state_of(each)) and _may_give_copies(self.found.reached.get(state)):
                found |= self.fresh()
            if isinstance(each, Known) and state:
                factory = each.obj.default_factory if isinstance(each.obj, collections.defaultdict) else None
                if may_miss or (self.found.is_catching and not factory):
                    self.probe(each, site)
                if factory and not may_miss:
                    default = self.call(self.known(factory, state), Arguments(), site)
                    self.found.defaulted.add(each)
                    self.heap.store(state, default)
                    if state in self.states_behind(default):
                        self.store(state, default)
                    found |= marks_of(default) | self.items(one(each))
                elif not (is_data(each.obj) or isinstance(each.obj, (*_CONTAINERS, type))):
                    self.found.note_outside_input(False)
        return found

    def iterate(self, value: Value, site: ast.AST) -> Value:
        """What a loop over it gives. That uses an iterator up."""
        for each in value:
            if isinstance(each, Known) and each.state:
                self.found.inspected.add(each)
                if hasattr(type(each.obj), "__next__") and not classes.is_own(type(each.obj)):
                    self.store(each.state, PLAIN)
                    self.found.observed.add(each.state)
        own = self.items(self.hooks(value, "__iter__ __aiter__", site)) | self.hooks(value, "__next__", site)
        return self.items(value) | own

    def compute(self, value: Value, site: ast.AST) -> Value:
        """The marks of what an operator or a built-in function makes of it."""
        own = frozenset(each for each in value if isinstance(each, Known | Made))
        with self.found.guessing():
            return self.derived(value | self.hooks(own, _READING_HOOKS, site, value))

    def apply(self, behaviour: Behaviour, arguments: Arguments, site: ast.AST) -> Value:
        if library.CHANGING_KEYWORDS & arguments.named.keys():
            return self.unknown(arguments, site)
        changes = behaviour in (Behaviour.CHANGES, Behaviour.TAKES)
        given = arguments.rest().all if changes else arguments.all
        if behaviour is Behaviour.AWAITS:
            return self.unknown(arguments, site) | AWAITABLE
        functions = frozenset(filter(_is_function, given))
        data = given - functions
        inner = self.iterate(data, site) | self.all_within(data)
        if functions:  # As `key=`, or as in `map`.
            items = inner | self.items(arguments.first) if changes else inner
            inner |= self.call(functions, Arguments(unplaced=items), site) - AWAITABLE
        marks = self.compute(data, site) | self.derived(inner)
        match behaviour:
            case Behaviour.REPORTS:
                self.observe(marks)
            case Behaviour.SENSES:
                self.found.note_outside_input(True)
                self.observe(marks)
                return FOREIGN
            case Behaviour.CHANGES:
                self.change(arguments.first, given | inner | marks)
                return PLAIN
            case Behaviour.TAKES:
                own = self.hooks(arguments.first, "__next__", site)
                self.change(arguments.first, given | marks, site=site)
                taken = self.items(arguments.first) | own
                return taken | (given if not all(map(state_of, objects_in(arguments.first))) else marks)
            case Behaviour.COLLECTS | Behaviour.PICKS:
                # A class is there to be called, as in `defaultdict(list)`, and is no item.
                kept = {each for each in functions if not isinstance(getattr(each, "obj", None), type)}
                made = self.make(
                    site, inner | marks | arguments.unplaced | union(arguments.named.values()) | kept
                )
                self.heap.store(Made(site), made)  # It may hold new tuples of those items, as `zip` makes.
                return made | marks | (data | inner if behaviour is Behaviour.PICKS else PLAIN)
        return self.fresh() | marks

    def unknown(self, arguments: Arguments, site: ast.AST, name: str = "") -> Value:
        self.found.note_outside_input(False)
        self.expose(arguments.all, site)
        # What takes a coroutine, and does not run it, wraps it.
        wraps = Source.AWAITABLE in arguments.all and not library.RUNS_COROUTINES.fullmatch(name)
        return FOREIGN | self.derived(arguments.all) | (AWAITABLE if wraps else PLAIN)


_CONTAINERS = (MutableMapping, MutableSequence, MutableSet, *library.CONTAINERS)


def _is_collection_class(obj: Any) -> bool:
    """Its methods are taken to mean what those of the built-in containers do. An array's do not."""
    return isinstance(obj, type) and issubclass(obj, Collection) and not hasattr(obj, "__array__")


def _may_give_copies(obj: Any) -> bool:
    """Indexing an array or a data frame gives a view or a copy, depending on the key."""
    return holds_data(obj) and hasattr(type(obj), "__array__")


def _is_function(origin: Origin) -> bool:
    if isinstance(origin, Known):
        return callable(origin.obj)
    return isinstance(origin, Closure) or (
        isinstance(origin, Bound) and isinstance(origin.receiver, Known | Made)
    )
