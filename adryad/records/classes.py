"""The table of classes that were shipped by value, so that batches can name them.

Plain pickle cannot name the script's classes in a worker. Sending them along with each batch would be
slow, and loading them in the script would overwrite its methods with stale copies. So each such class
gets a token, which means the original in the script and the shipped copy in a worker.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary, WeakValueDictionary

_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_uses: Counter[str] = Counter()
_suppliers: Mapping[str, Callable[[], object]] = {}


def token_of(cls: type) -> str | None:
    return _tokens.get(cls)


def register(cls: type, token: str | None = None) -> str:
    """A token is the same in each run of a script, since a checkpoint's batches hold it."""
    if not (token or cls in _tokens):
        _uses[name := f"{cls.__module__}.{cls.__qualname__}"] += 1
        token = f"{name}#{_uses[name]}"
    token = _tokens.setdefault(cls, token or "")
    _classes[token] = cls
    return token


def supply(suppliers: Mapping[str, Callable[[], object]]) -> None:
    """Say how to load each class of the running job, for a worker that meets its records before its code."""
    global _suppliers
    _suppliers = suppliers


def resolve(token: str) -> type:
    if token in _suppliers:
        _suppliers[token]()
    return _classes[token]
