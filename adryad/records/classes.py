"""The table of classes that were shipped by value, so that batches can name them.

Plain pickle cannot name the script's classes in a worker. Sending them along with each batch would be
slow, and loading them in the script would overwrite its methods with stale copies. So each such class
gets a token, which means the original in the script and the shipped copy in a worker.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_defined_here: WeakSet[type] = WeakSet()
_uses: Counter[str] = Counter()
_suppliers: Mapping[str, Callable[[], object]] = {}


def token_of(cls: type) -> str | None:
    return _tokens.get(cls)


def register(cls: type, token: str | None = None) -> str:
    """A token is the same in each run of a script, since a checkpoint's batches hold it."""
    if not (token or cls in _tokens):
        _uses[name := f"{cls.__module__}.{cls.__qualname__}"] += 1
        token = f"{name}#{_uses[name]}"
        _defined_here.add(cls)
    token = _tokens.setdefault(cls, token or "")
    _classes[token] = cls
    return token


@contextmanager
def keeping_originals(tokens: Iterable[str]) -> Iterator[None]:
    """Loading a class in the process that defined it, as `--debug` does, would overwrite its members."""
    originals = {
        cls: dict(vars(cls)) for token in tokens if (cls := _classes.get(token)) and cls in _defined_here
    }
    try:
        yield
    finally:
        for cls, members in originals.items():
            for name, member in members.items():
                if vars(cls).get(name) is not member:
                    with suppress(AttributeError, TypeError):
                        setattr(cls, name, member)


def supply(suppliers: Mapping[str, Callable[[], object]]) -> None:
    """Say how to load each class of the running job, for a worker that meets its records before its code."""
    global _suppliers
    _suppliers = suppliers


def resolve(token: str) -> type:
    if token in _suppliers:
        _suppliers[token]()
    return _classes[token]
