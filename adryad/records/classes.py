"""The table of classes that were shipped by value, so that batches can name them.

Plain pickle cannot name the script's classes in a worker. Sending them along with each batch would be
slow, and loading them in the script would overwrite its methods with stale copies. So each such class
gets a token, which means the original in the script and the shipped copy in a worker.
"""

import os
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary, WeakValueDictionary

_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_suppliers: Mapping[str, Callable[[], object]] = {}


def token_of(cls: type) -> str | None:
    return _tokens.get(cls)


def register(cls: type, token: str | None = None) -> str:
    token = _tokens.setdefault(cls, token or os.urandom(8).hex())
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
