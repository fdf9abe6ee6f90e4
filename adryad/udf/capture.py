"""Closure capture: serializes a function, with the values that it uses, at the moment it is given."""

import inspect
import io
import itertools
import pickle
import sys
from collections.abc import Callable, Collection
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal
from weakref import WeakValueDictionary

from adryad.errors import CaptureError, UsageError
from adryad.introspection import (
    CACHED_FUNCTION,
    describe,
    refuse_async,
    ship_unimportable,
    variables,
)
from adryad.records import randomness
from adryad.records.pickling import annotations, classes, identities
from adryad.records.pickling import pickler as pickling
from adryad.udf import copies, module_state, pinning, views
from adryad.udf.analysis import analyze
from adryad.udf.checks import Checks

type Role = Literal["value", "view", "function", "program"]

_views: WeakValueDictionary[str, Captured] = WeakValueDictionary()  # The latest of each class.


class _CodePickler(pickling.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.classes: dict[str, type] = {}
        self.members: dict[str, tuple[str, ...]] = {}
        self.objects: dict[str, Any] = {}  # Those that keep their identity, by name.
        self.generators: list[Any] = []
        self.names_a_global_generator = False
        self.reached: list[Any] = []
        self.code: list[CodeType] = []

    def reducer_override(self, obj: Any) -> Any:
        if (kind := type(obj)) in pickling.SPECIAL or issubclass(kind, pickling.DEFINITIONS):
            if kind is CodeType:
                self.code.append(obj)
            elif issubclass(kind, pickling.DEFINITIONS):
                self.reached.append(obj)
                ship_unimportable(obj)
            reduced = super().reducer_override(obj)
            if issubclass(kind, type) and reduced is not NotImplemented:
                self.classes[token := classes.register(obj)] = obj
                self.members[token] = tuple(reduced[2][0]) if len(reduced) > 2 else ()
            return reduced
        if reduce := pickling.reducer_for(kind):
            return reduce(obj)
        if identities.may_be_named(kind):
            if (reduced := self.reduce_identity(obj, naming=True)) is not NotImplemented:
                self.objects[identities.name_of(obj) or ""] = obj
            return reduced
        if (reduced := randomness.reduce_global(obj)) is not NotImplemented:
            self.names_a_global_generator = True
        elif randomness.is_generator(obj):
            self.generators.append(obj)
        return reduced


class Captured:
    """A value as it was when captured. The script makes it; only workers load it."""

    def __init__(
        self, value: Any, what: str | None = None, *, private: bool = False, role: Role = "value"
    ) -> None:
        """With `private`, each vertex gets a copy of its own; otherwise a worker's vertices share one.

        A view is a class as it was when a function was captured that may use it through its records.
        """
        self.name = what or describe(value)
        self.private = private
        file = io.BytesIO()
        pickler = _CodePickler(file)
        try:
            pickler.dump(value)
        except Exception as error:
            raise CaptureError(_refusal(self.name, value, error)) from None
        places = {identities.place_of(name): each for name, each in pickler.objects.items()}
        found = module_state.snapshot(pickler.reached, {at: each for at, each in places.items() if at})
        self.module_state = found.state
        pickler.dump(found.generators)
        # A later pickle on the same memo points at objects inside the earlier ones.
        pickler.dump((dict(pickler.classes), list(pickler.generators)))
        self.analysis = analyze(value, pickler.reached) if role in ("function", "program") else None
        self.checks = Checks(self.name, self.analysis, is_step=role == "function")
        pickler.dump(self.checks.to_watch([value, *pickler.reached]))
        self.blob = file.getvalue()
        self.code = pickler.code
        named = (
            each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None)
            for each in pickler.reached
        )
        self.modules = {name for name in named if isinstance(name, str)}
        self.modules.update(place[0] for place in places if place)
        self.fingerprints: dict[str, str] | None = None  # For a checkpoint, in a worker.
        self.has_generators = bool(pickler.generators)
        self.draws_globally = pickler.names_a_global_generator or randomness.may_draw_globally(
            found.names, self.modules
        )
        self._uses_numpy = self.draws_globally and "numpy" in found.names
        self.tokens = tuple(pickler.classes)
        self.objects = tuple(pickler.objects)
        self._sentinels = sorted(name for name, each in pickler.objects.items() if identities.is_bare(each))
        self._members = pickler.members
        # These keep tokens and names alive. A view must not, since its class may be of no use to anyone.
        self._kept = () if role == "view" else (*pickler.classes.values(), *pickler.objects.values())
        self._generators = pickler.generators
        self._mentions = found.names
        self.kinds = tuple(map(classes.note, (*pickler.classes.values(), *found.classes)))
        self.views: dict[str, Captured] = {}
        self.unsendable: dict[str, str] = {}  # Why there is no view of a class.
        if role != "view":
            self._take_views()
            self.mark_generators()
        # What a worker learns from the rest of the job:
        self.contested: module_state.ModuleState = {}  # What other functions of the job saw differently.
        self.contested_classes: tuple[str, ...] = ()
        self.origin_of_seeds: object = None
        self._module_generators: dict[module_state.Place, Any] = {}
        self._versions: dict[str, classes.Version] = {}
        self._loaded: tuple[Any, list[tuple[Any, int]]] | None = None

    def _take_views(self) -> None:
        unseen = {classes.note(cls): cls for cls in classes.noted()}
        reached = [self]
        for each in reached:
            for kind, cls in list(unseen.items()):
                is_named = kind in each.kinds or views.is_named(cls, each._mentions, each.blob)
                if is_named or views.is_implied(cls, each._mentions):
                    try:
                        self.views[kind] = view_of(unseen.pop(kind))
                        reached.append(self.views[kind])
                    except CaptureError as error:
                        self.unsendable |= {kind: str(error)} if is_named else {}

    def mark_generators(self) -> None:
        """Mark its random generators as used, so that whatever captures them next draws other numbers."""
        for generator in self._generators:
            randomness.mark_as_used(generator)

    def __getstate__(self) -> dict[str, Any]:
        dropped: dict[str, Any] = {
            "analysis": None,
            "code": [],
            "modules": set(),
            "views": {},
            "unsendable": {},
        }
        return vars(self) | dropped | {"_kept": (), "_generators": [], "_mentions": set(), "_loaded": None}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Captured):
            return NotImplemented
        return self is other or (
            (self.blob, self.module_state) == (other.blob, other.module_state)
            and all(other.views.get(kind, view) == view for kind, view in self.views.items())
        )

    def __hash__(self) -> int:
        return hash(self.blob)

    def __repr__(self) -> str:
        return self.name

    def load(self, vertex: int) -> Any:
        """The value, with each random generator in it set to a stream of this vertex's own."""
        if self.private or self.checks.is_stateful:
            self._loaded = None
        for view in self.views.values():
            view._set_streams(vertex, randomness.stage())
        value = self._set_streams(vertex)
        uses_numpy = self._uses_numpy or (self.draws_globally and "numpy" in sys.modules)
        randomness.seed_globals(vertex, uses_numpy=uses_numpy)
        if not (self.contested or self.contested_classes):
            return self._checked(value)
        # A program's argument may be used in other ways than by a call.
        is_called = inspect.isroutine(value) or isinstance(value, partial) or not self.private
        return self._checked(pinning.pinned(value, self._switch(), is_called=is_called))

    def _checked(self, value: Any) -> Any:
        checks = self.checks
        if (of_result := checks.is_stateful and checks.may_return_state) or checks.may_refill:
            value = copies.copying(value, copies.copy_of, of_result=of_result)
        elif checks.may_yield_groups:
            value = copies.copying(value, copies.with_own_groups, of_result=False)
        return checks.around(value)

    def stand(self) -> bool:
        """Keep its view in force outside other functions. Says whether they have other views."""
        if is_contested := bool(self.contested or self.contested_classes):
            pinning.stand(self._switch())
        return is_contested

    def _set_streams(self, *entropy: int) -> Any:
        value, generators = self.define()
        for number, (generator, origin) in enumerate(generators):
            randomness.reseed(generator, origin, number, *entropy)
        module_state.assign(self._module_generators)
        return value

    def _version_of(self, token: str) -> classes.Version:
        owner = self if token in self.tokens else self.views[token]
        owner._define()
        return owner._versions[token]

    def _switch(self) -> pinning.Switch:
        slots = module_state.slots_for(self.contested)
        versions = list(map(self._version_of, self.contested_classes))
        lent = [each for each in versions if classes.is_defined_here(each.cls)]
        copied = [each for each in versions if each not in lent]

        def switch() -> Callable[[], None] | None:
            for slot in slots:
                setattr(*slot)
            for version in copied:
                version.switch_to()
            return classes.lend(lent) if lent else None

        return switch

    def define(self) -> tuple[Any, list[tuple[Any, int]]]:
        loaded = self._define()
        for version in map(self._version_of, self.contested_classes):
            if not classes.is_defined_here(version.cls):
                version.switch_to()
        return loaded

    def _define(self) -> tuple[Any, list[tuple[Any, int]]]:
        if self._loaded is None:
            modules = len(sys.modules)
            unpickler = pickle.Unpickler(io.BytesIO(self.blob))
            with classes.loading(self.tokens):
                value = unpickler.load()
                self._module_generators = unpickler.load()
                shipped, generators = unpickler.load()
                self.checks.watch(unpickler.load())
                self._versions = {
                    token: classes.Version(cls, self._members[token]) for token, cls in shipped.items()
                }
            self._take_over()
            if len(sys.modules) != modules:
                randomness.reseed_globals()
            self._loaded = value, [(each, randomness.fingerprint(each)) for each in generators]
        return self._loaded

    def supply(self) -> None:
        """Load its classes, if they are not loaded yet."""
        self._define()

    def return_to(self) -> None:
        """Restore its modules and classes, which another job may have set otherwise in this worker."""
        if self._loaded:
            self._take_over()

    def _take_over(self) -> None:
        for token, version in self._versions.items():
            classes.register(version.cls, token)
            if not classes.is_defined_here(version.cls):
                version.adopt()
        module_state.restore(self.module_state)

    def module_values(self) -> list[tuple[module_state.Place, Any]]:
        """All that its answers depend on besides its own value."""
        values = [(place, pickle.loads(self.module_state[place])) for place in sorted(self.module_state)]
        others = sorted(set(self.contested_classes) - set(self.tokens))
        values += [(("class",), self._version_of(token).cls) for token in others]
        values += [(("sentinels",), self._sentinels)] if self._sentinels else []
        return values + ([(("seeds",), self.origin_of_seeds)] if self.origin_of_seeds else [])

    def forget(self) -> None:
        """Drop the loaded copy, which a failed attempt may have left half changed."""
        self._loaded = None


def captured(function: Any, taker: str, *, may_await: bool = False) -> Captured:
    """Check and capture a function that the user gave to `taker`."""
    if not callable(function):
        raise UsageError(f"{taker} takes a function, not {type(function).__name__}: {function!r:.60}")
    if not may_await:
        refuse_async(function)
    return Captured(function, role="function")


def view_of(cls: type) -> Captured:
    """The view of a class as it is now. Equal views are one object, so that a job ships it once."""
    view = Captured(cls, f"the class {cls.__qualname__}", role="view")
    if (earlier := _views.get(kind := classes.note(cls))) is not None and earlier == view:
        return earlier
    _views[kind] = view
    return view


def scope_for(fields: Collection[str]) -> Captured | None:
    """A function that calls its argument, with a view of the classes whose code these fields may run.

    Comparing, hashing or adding records may run some too.
    """
    if any(views.is_named(cls, fields, b"") or views.is_implied(cls, ()) for cls in classes.noted()):
        return Captured(partial(_call, sorted(fields)), "the classes of the records")
    return None


def _call(fields: list[str], work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


def _refusal(name: str, value: Any, error: Exception) -> str:
    path, culprit = _find_culprit(value, set())
    kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
    where = f"it uses `{' -> '.join(path)}`, which is a {kind}" if path else f"it is a {kind}"
    return (
        f"{name} cannot be sent to the workers: {where} ({error}). "
        "Create that object inside the function, or pass the plain data that it is made from"
    )


def _find_culprit(value: Any, seen: set[int]) -> tuple[list[str], Any]:
    """The chain of names that leads from `value` to the innermost part that cannot be pickled."""
    seen.add(id(value))
    for name, part in _parts(value).items():
        if id(part) not in seen and not _can_pickle(part):
            path, culprit = _find_culprit(part, seen)
            return [name, *path], culprit
    return [], value


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, CACHED_FUNCTION):
        value = value.__wrapped__
    if isinstance(value, FunctionType):
        return variables(value) | {"__annotations__": annotations.annotations_of(value)}
    if isinstance(value, MethodType):
        return {"self": value.__self__, value.__name__: value.__func__}
    if isinstance(value, partial):
        return {describe(value): value.func, **_parts(value.args), **value.keywords}
    if isinstance(value, (dict, list, tuple)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key!r}]": item for key, item in itertools.islice(items, 1000)}
    members = dict(getattr(value, "__dict__", {}))
    if isinstance(value, type):
        members = {name: each for name, each in members.items() if name not in annotations.OF_A_CLASS}
        members["__annotations__"] = annotations.annotations_of(value)
    return {**members, type(value).__name__: type(value)}


def _can_pickle(value: Any) -> bool:
    try:
        _CodePickler(io.BytesIO()).dump(value)
    except Exception:
        return False
    return True
