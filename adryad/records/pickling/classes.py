"""The registry of classes that were shipped by value, so that batches can name each by a token.

Plain pickle cannot name the script's classes in a worker. Sending them along with each batch would be
slow, and loading them in the script would overwrite its methods with stale copies. So each such class
gets a token, which means the original in the script and the shipped copy in a worker. A worker has one
copy of a class, however often it was captured, and gives it the members of one capture at a time.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, finalize

from adryad.introspection import captured_classes

MOST_REMEMBERED = 256


_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_defined_here: WeakSet[type] = WeakSet()
_met: WeakKeyDictionary[type, None] = WeakKeyDictionary()
_uses: Counter[str] = Counter()
_suppliers: Mapping[str, Callable[[], object]] = {}

Members = dict[str, Any]


def cached_by_type[T](function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a function of a class by its address: a class may be unhashable, and must not be kept alive."""
    known: dict[int, T] = {}

    @wraps(function)
    def cached(kind: Any) -> T:
        if (address := id(kind)) not in known:
            known[address] = function(kind)
            finalize(kind, known.pop, address, None).atexit = False
        return known[address]

    return cached


def token_of(cls: type) -> str | None:
    return _tokens.get(cls)


def register(cls: type, token: str | None = None) -> str:
    """Give the class a token. That is the same in each run, since a checkpoint's batches hold it."""
    if not (token or cls in _tokens):
        _uses[name := f"{cls.__module__}.{cls.__qualname__}"] += 1
        token = f"{name}#{_uses[name]}"
        _defined_here.add(cls)
    token = _tokens.setdefault(cls, token or "")
    _classes[token] = cls
    captured_classes.add(cls)
    return token


def note(cls: type) -> str:
    """Note that a user's class has gone to the workers, so that a later function may meet its instances."""
    _met[cls] = None
    return _tokens.get(cls) or f"{cls.__module__}.{cls.__qualname__}"


def noted() -> list[type]:
    return [cls for reference in _met.keyrefs() if (cls := reference())]


class Version:
    """The members that one capture gave a class in this process."""

    def __init__(self, cls: type, names: Iterable[str]) -> None:
        self.cls = cls
        self.members = {name: vars(cls)[name] for name in names if name in vars(cls)}

    def adopt(self) -> None:
        if (earlier := _in_force.get(id(self.cls))) is self:
            return
        for name in earlier.members.keys() - self.members.keys() if earlier else ():
            with suppress(AttributeError, TypeError):
                delattr(self.cls, name)
        _set_members(self.cls, self.members)
        _in_force[id(self.cls)] = self

    def switch_to(self) -> None:
        if (earlier := _in_force.get(id(self.cls))) is not self:
            if earlier:
                earlier.keep_changes()
            self.adopt()

    def keep_changes(self) -> None:
        """Keep what functions have assigned to the class, as to fill an attribute on first use."""
        found = vars(self.cls)
        self.members = {name: found[name] for name in self.members if name in found}


_in_force: dict[int, Version] = {}  # By the address of a class, which its version keeps alive.


def _set_members(cls: type, members: Members) -> None:
    found = vars(cls)
    for name, member in members.items():
        if found.get(name, found) is not member:
            with suppress(AttributeError, TypeError):
                setattr(cls, name, member)


def is_defined_here(cls: type) -> bool:
    return cls in _defined_here


def lend(versions: list[Version]) -> Callable[[], None]:
    """Give some of the script's own classes these members. Returns the way to put their own back."""
    originals = {each.cls: dict(vars(each.cls)) for each in versions}
    for each in versions:
        _set_members(each.cls, each.members)
    return partial(_put_back, originals)


def _put_back(originals: dict[type, Members]) -> None:
    for cls, members in originals.items():
        for name in vars(cls).keys() - members.keys():
            with suppress(AttributeError, TypeError):
                delattr(cls, name)
        _set_members(cls, members)


@contextmanager
def loading(tokens: Iterable[str]) -> Iterator[None]:
    """Guard classes while they load, which overwrites their members even in the script, under `--debug`."""
    known = [cls for token in tokens if (cls := _classes.get(token))]
    originals = {cls: dict(vars(cls)) for cls in known if cls in _defined_here}
    for cls in known:
        if earlier := _in_force.get(id(cls)):
            earlier.keep_changes()
    try:
        yield
    finally:
        _put_back(originals)


def supply(suppliers: Mapping[str, Callable[[], object]]) -> None:
    """Say how to load each class of the running job, for a worker that meets its records before its code."""
    global _suppliers
    for address, version in list(_in_force.items()):
        if _tokens.get(version.cls) not in suppliers and len(_in_force) > MOST_REMEMBERED:
            del _in_force[address]
    _suppliers = suppliers


def resolve(token: str) -> type:
    if token in _suppliers:
        _suppliers[token]()
    return _classes[token]
