"""Freezing a function, with the values that it uses, at the moment it is given."""

import io
import itertools
import pickle
import sys
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from adryad.errors import CaptureError
from adryad.records import annotations, classes, module_state, pickling, randomness
from adryad.udf.functions import (
    CACHED_FUNCTION,
    describe,
    ship_unimportable,
    variables,
)

_streams = itertools.count()


class _CodePickler(pickling.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.classes: dict[str, type] = {}
        self.generators: list[Any] = []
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
                self.classes[classes.register(obj)] = obj
            return reduced
        reduced = randomness.reduce_global(obj)
        if reduced is NotImplemented and randomness.is_generator(obj):
            self.generators.append(obj)
        return reduced


class Captured:
    """A value as it was when captured. The script makes it; only workers load it."""

    def __init__(self, value: Any, what: str | None = None, *, private: bool = False) -> None:
        """With `private`, each vertex gets a copy of its own; otherwise a worker's vertices share one."""
        self.name = what or describe(value)
        self.private = private
        file = io.BytesIO()
        pickler = _CodePickler(file)
        try:
            pickler.dump(value)
        except Exception as error:
            raise CaptureError(_refusal(self.name, value, error)) from None
        self.module_state, module_generators, self.names = module_state.snapshot(pickler.reached)
        pickler.dump(module_generators)
        # A later pickle on the same memo points at objects inside the earlier ones.
        pickler.dump((dict(pickler.classes), list(pickler.generators)))
        self.blob = file.getvalue()
        self.code = pickler.code
        named = (
            each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None)
            for each in pickler.reached
        )
        self.modules = {name for name in named if isinstance(name, str)}
        self.contested: module_state.ModuleState = {}  # What other functions of the job saw differently.
        self.looks_random = bool(pickler.generators) or randomness.is_suggested_by(self.names, self.blob)
        self.prints: dict[str, str] | None = None  # For a checkpoint, in a worker.
        self.has_generators = bool(pickler.generators)
        self.tokens = tuple(pickler.classes)
        self._stream = next(_streams) if pickler.generators else 0
        self._classes = tuple(pickler.classes.values())  # Keeps their tokens alive.
        self._module_generators: dict[module_state.Place, Any] = {}
        self._loaded: tuple[Any, list[tuple[Any, int]]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"names": set(), "code": [], "modules": set(), "_classes": (), "_loaded": None}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Captured):
            return NotImplemented
        return (self.blob, self.module_state, self._stream) == (other.blob, other.module_state, other._stream)

    def __hash__(self) -> int:
        return hash(self.blob)

    def __repr__(self) -> str:
        return self.name

    def load(self, vertex: int) -> Any:
        """The value, with each random generator in it set to a stream of this vertex's own."""
        if self.private:
            self._loaded = None
        value, generators = self.define()
        for number, (generator, origin) in enumerate(generators):
            randomness.reseed(generator, origin, self._stream, number, vertex)
        module_state.assign(self._module_generators)
        if self.contested:
            return module_state.pinned(value, self.contested)
        return value

    def define(self) -> tuple[Any, list[tuple[Any, int]]]:
        if self._loaded is None:
            modules = len(sys.modules)
            unpickler = pickle.Unpickler(io.BytesIO(self.blob))
            with classes.keeping_originals(self.tokens):
                value = unpickler.load()
            self._module_generators = unpickler.load()
            shipped, generators = unpickler.load()
            self._shipped = shipped
            self._take_over()
            if len(sys.modules) != modules:
                randomness.reseed_globals()
            self._loaded = value, [(each, randomness.fingerprint(each)) for each in generators]
        return self._loaded

    def return_to(self) -> None:
        """Another job has run here since, and may have set the user's modules otherwise."""
        if self._loaded:
            self._take_over()

    def _take_over(self) -> None:
        for token, cls in self._shipped.items():
            classes.register(cls, token)
        module_state.restore(self.module_state)

    def module_values(self) -> list[tuple[module_state.Place, Any]]:
        return [(place, pickle.loads(self.module_state[place])) for place in sorted(self.module_state)]

    def forget(self) -> None:
        """Drop the loaded copy, which a failed attempt may have left half changed."""
        self._loaded = None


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
        return variables(value)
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
