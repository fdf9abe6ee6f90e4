"""Keeps copies of one random generator from drawing the same numbers in every vertex."""

import importlib
import inspect
import pickle
import random
import re
import sys
from typing import Any

import xxhash

_GLOBAL_GENERATORS = ("random", "numpy.random")
_SUGGESTIVE_MODULES = (b"random", b"secrets", b"uuid")
_SUGGESTIVE_NAME = re.compile(r"u?rand.*|.*rng|rvs|sample|choices?|shuffle|uuid.*|secrets|time|now|monotonic")


def _global_generator(module: str) -> Any:
    return importlib.import_module(module).shuffle.__self__


def reduce_global(obj: Any) -> Any:
    """Name a module's own generator, which `from random import choice` would otherwise copy."""
    for module in _GLOBAL_GENERATORS:
        if type(obj).__module__.startswith(module) and obj is _global_generator(module):
            return _global_generator, (module,)
    return NotImplemented


def is_generator(obj: Any) -> bool:
    kind = type(obj)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    numpy_random = sys.modules.get("numpy.random")
    return numpy_random is not None and issubclass(kind, numpy_random.BitGenerator)


def draws_numbers(obj: Any) -> bool:
    """Whether it is a generator, one of NumPy's wrappers of one, or a method of either."""
    owner = getattr(obj, "__self__", None) if inspect.isroutine(obj) else obj
    numpy_random = sys.modules.get("numpy.random")
    wrappers = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return is_generator(owner) or issubclass(type(owner), wrappers)


def is_suggested_by(names: set[str], pickled: bytes) -> bool:
    """Whether code that mentions these names seems to draw random numbers or to read a clock."""
    return any(map(_SUGGESTIVE_NAME.fullmatch, names)) or any(word in pickled for word in _SUGGESTIVE_MODULES)


def fingerprint(generator: Any) -> int:
    state = generator.getstate() if isinstance(generator, random.Random) else generator.state
    return xxhash.xxh3_64_intdigest(pickle.dumps(state))


def reseed(generator: Any, *entropy: int) -> None:
    seed = xxhash.xxh3_128_intdigest(repr(entropy).encode())
    if isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.state = type(generator)(seed).state


def reseed_globals() -> None:
    """Undo a seed that some module set when it was imported, the same in each worker."""
    for module in _GLOBAL_GENERATORS:
        if module in sys.modules:
            sys.modules[module].seed()
