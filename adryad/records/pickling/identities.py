"""Identity across processes: a sentinel, or the like, of the script's stays one object in a worker.

Each has a name, by its place in a module or given by the script, and travels with a digest of its state.
A copy is replaced by the object of that name only while the two states are equal, so no change is lost.
"""

import functools
import importlib
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import cloudpickle
import xxhash

from adryad.introspection import is_user_module, travels_by_name
from adryad.records.pickling.classes import cached_by_type
from adryad.records.pickling.outlines import Outline
from adryad.records.pickling.restoring import set_attributes

_SENTINELS = {("builtins", "sentinel"), ("typing_extensions", "sentinel"), ("typing_extensions", "Sentinel")}
_IN_MODULE = ":"
_STATELESS = 0


class Table:
    """The objects that can change, and that one job's functions share in a worker."""

    def __init__(self, names: Collection[str], *, in_script: bool) -> None:
        self.names = names
        self.objects: dict[tuple[str, int], Any] = {}
        self.thread = threading.get_ident() if in_script else None


class _Names:
    """The name of each object that has one, for as long as anything else holds it."""

    def __init__(self) -> None:
        self.of: dict[int, str] = {}
        self.originals: dict[str, int] = {}
        self._references: dict[int, Callable[[], Any]] = {}
        self._held: dict[int, Any] = {}  # Those that cannot be referred to weakly.
        self._sweep_at = 1024

    def add(self, obj: Any, name: str, *, is_original: bool) -> None:
        self.of[address := id(obj)] = name
        if is_original:
            self.originals[name] = address
        if type(obj).__weakrefoffset__:
            self._references[address] = weakref.ref(obj, partial(self._drop, address))
        else:
            self._held[address] = obj
            if len(self._held) > self._sweep_at:
                self._sweep()

    def original(self, name: str) -> Any:
        address = self.originals.get(name, 0)
        reference = self._references.get(address)
        return reference() if reference else self._held.get(address)

    def _drop(self, address: int, _: object = None) -> None:
        if self.originals.get(name := self.of.pop(address, "")) == address:
            del self.originals[name]
        self._references.pop(address, None)
        self._held.pop(address, None)

    def _sweep(self) -> None:
        self._held[0] = object()
        counts = {address: sys.getrefcount(self._held[address]) for address in list(self._held)}
        for address in [each for each, count in counts.items() if count == counts[0]]:
            self._drop(address)
        self._sweep_at = 2 * len(self._held) + 1024


_lock = threading.RLock()
_names = _Names()
named: Container[int] = _names.of  # The addresses of the objects that have names.
_uses: Counter[str] = Counter()
_scanned: dict[tuple[str, type | None], int] = {}
_table: Table | None = None
_unfilled: set[int] = set()


def enter(table: Table) -> None:
    global _table
    _table = table


def _is_sentinel(kind: type) -> bool:
    return (kind.__module__, kind.__name__) in _SENTINELS


@cached_by_type
def may_be_named(kind: Any) -> bool:
    """Whether its instances compare by identity, and are no more than their attributes."""
    return _is_sentinel(kind) or (
        all(
            getattr(kind, name) is getattr(object, name) for name in ("__eq__", "__reduce__", "__reduce_ex__")
        )
        and (kind.__new__ is object.__new__ or isinstance(kind.__new__, FunctionType))
        and all(base is object or "__module__" in vars(base) for base in kind.__mro__)  # Not native.
        and not hasattr(kind, "__getnewargs__")
        and not hasattr(kind, "__getnewargs_ex__")
        and not str(kind.__module__).startswith("adryad.")
        and kind not in cloudpickle.Pickler.dispatch_table
    )


@cached_by_type
def _is_a_librarys(kind: type) -> bool:
    is_bare = kind is object or _is_sentinel(kind)
    return not (is_bare or is_user_module(kind.__module__)) and travels_by_name(kind)


def cannot_change(kind: type) -> bool:
    return _is_sentinel(kind) or (kind.__basicsize__ == object.__basicsize__ and not kind.__dictoffset__)


def is_bare(obj: Any) -> bool:
    """Whether the script has named it, and nothing but its name tells it from others of its type."""
    kind = type(obj)
    return not (_is_a_librarys(kind) or place_of(name_of(obj) or "")) and _state_of(obj) is None


def _scan(module: str, only: type | None) -> None:
    """Name the objects that a module and its classes hold; of a library, `only` those of one type."""
    scope = getattr(sys.modules.get(module), "__dict__", {})
    if module in ("__main__", "__mp_main__") or _scanned.get((module, only)) == len(scope):
        return
    _scanned[module, only] = len(scope)
    places = [each for each in list(scope.items()) if not only or type(each[1]) is only]
    for place, value in places:
        if issubclass(kind := type(value), type):
            if value.__module__ == module and "." not in place:
                places += [(f"{place}.{name}", each) for name, each in vars(value).items()]
        elif id(value) not in _names.of and may_be_named(kind):
            _names.add(value, f"{module}{_IN_MODULE}{place}", is_original=False)


@lru_cache(maxsize=2)
def _modules_to_scan(_imported: int, bare: bool) -> list[str]:
    modules = list(sys.modules)
    for module in modules if bare else ():
        _scan(module, None if is_user_module(module) else object)
    return list(filter(is_user_module, modules))


def look_in_modules(kind: type) -> None:
    """Name the instances that modules hold, before asking for the name of one."""
    with _lock:
        if _is_a_librarys(kind):
            return _scan(kind.__module__, kind)
        for module in _modules_to_scan(len(sys.modules), kind is object):
            _scan(module, None)


def name_of(obj: Any) -> str | None:
    return _names.of.get(id(obj))


def place_of(name: str) -> tuple[str, ...] | None:
    """The module and the attributes that lead to an object, unless the script has named it."""
    module, found, path = name.partition(_IN_MODULE)
    return (module, *path.split(".")) if found else None


def _state_of(obj: Any) -> Any:
    return None if _is_sentinel(type(obj)) else obj.__getstate__()


def _outlined(obj: Any, state: Any) -> tuple[int, list[Any]]:
    """A digest of the state, and the objects in it whose identity counts too."""
    inner: list[Any] = []

    def meet(value: Any) -> tuple[str, Any] | None:
        if may_be_named(kind := type(value)) and not _is_a_librarys(kind):
            inner.append(value)
            return kind.__name__, _state_of(value)
        return None

    if state is None:
        return _STATELESS, inner
    return xxhash.xxh3_64_intdigest(ascii(Outline(obj, meet).of(state)).encode()), inner


def _give_name(obj: Any, label: int) -> str:
    """Name an object. The name is the same in each run of a script, since a checkpoint's batches hold it."""
    kind = type(obj)
    stem = f"{kind.__name__} {obj!r}" if _is_sentinel(kind) else kind.__name__
    stem = stem.replace(_IN_MODULE, " ") + (f" {label % 4096:x}" if label else "")
    with _lock:
        if not (name := name_of(obj)):
            _uses[stem] += 1
            _names.add(obj, name := f"{stem}#{_uses[stem]}", is_original=True)
    return name


def _digest(obj: Any, state: Any, *, naming: bool = False) -> int | None:
    """A digest of the object's state, or None where that cannot be compared."""
    try:
        digest, inner = _outlined(obj, state)
        if naming and not name_of(obj):
            _give_name(obj, digest)
        if not inner:
            return digest
        for kind in {type(each) for each in inner if not name_of(each)}:
            look_in_modules(kind)
        for each in inner if naming else ():
            if not name_of(each):
                _give_name(each, _outlined(each, _state_of(each))[0])
    except Exception:
        return None
    return xxhash.xxh3_64_intdigest(ascii((digest, list(map(name_of, inner)))).encode())


def reduce(obj: Any, *, naming: bool) -> Any:
    """Reduce an instance of a type that `may_be_named`. Only the script is `naming`."""
    kind = type(obj)
    if not (name_of(obj) or (naming and not _is_a_librarys(kind))):
        return NotImplemented
    if _is_sentinel(kind):
        if _is_importable(obj):
            return NotImplemented
        arguments: tuple[Any, ...] = (getattr(obj, "__name__", None) or obj._name, repr(obj))
        state = None
    else:
        arguments, state = (), _state_of(obj)
    digest = None if state is not None and _is_a_librarys(kind) else _digest(obj, state, naming=naming)
    if digest is None:
        return NotImplemented
    return _arrive, (name_of(obj), digest, kind, *arguments), state, None, None, _fill


def _is_importable(sentinel: Any) -> bool:
    module = getattr(sentinel, "__module__", "")
    found = getattr(sys.modules.get(module), getattr(sentinel, "__name__", ""), None)
    return found is sentinel and module != "__main__" and not is_user_module(module)


def _at(name: str) -> Any:
    """The object that a module holds under this name, unless that is only its alias here."""
    if not (place := place_of(name)):
        return None
    with suppress(ImportError, AttributeError):
        found = functools.reduce(getattr, place[1:], importlib.import_module(place[0]))
        if may_be_named(type(found)) and not name_of(found):
            look_in_modules(type(found))
        own = name_of(found) or name
        return found if own == name or not own.startswith(place[0] + _IN_MODULE) else None
    return None


def _arrive(name: str, digest: int, kind: Any, *of_sentinel: str) -> Any:
    table = _table if _table and _table.thread in (None, threading.get_ident()) else None
    is_fixed = cannot_change(kind)
    with _lock:
        held = table.objects.get((name, digest)) if table and not is_fixed else _names.original(name)
    # A function that runs in the script's process must not change the script's own objects.
    for known in (held,) if table and table.thread and not is_fixed else (_at(name), held):
        if type(known) is kind and (is_fixed or _digest(known, _state_of(known)) == digest):
            _unfilled.discard(id(known))
            return known
    obj = _make_sentinel(kind, *of_sentinel) if of_sentinel else kind.__new__(kind)
    with _lock:
        if table and not is_fixed:
            _names.add(obj, name, is_original=False)
            if name in table.names or place_of(name):
                table.objects[name, digest] = obj
        elif type(held) is not kind:
            _names.add(obj, name, is_original=True)
    if digest != _STATELESS:
        _unfilled.add(id(obj))
    return obj


def _make_sentinel(kind: Any, name: str, shown: str) -> Any:
    return made if repr(made := kind(name)) == shown else kind(name, repr=shown)


def _fill(obj: Any, state: Any) -> None:
    """Set a state as pickle does, but only on an object that has just been made."""
    if id(obj) not in _unfilled:
        return
    _unfilled.discard(id(obj))
    if hasattr(obj, "__setstate__"):
        obj.__setstate__(state)
    else:
        set_attributes(obj, state)
