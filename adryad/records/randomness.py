"""Random streams: each vertex gets its own, which repeats if the script's generator was seeded."""

import importlib
import inspect
import pickle
import random
import sys
from collections.abc import Collection
from typing import Any

import xxhash

from adryad.records import seeded

_GLOBAL_GENERATORS = ("random", "numpy.random")
_DRAWING_NAMES = frozenset({"random", "rvs", "sample", "shuffle", "choice", "choices"})
_LOW_BITS = 0x7FFF_FFFF

Seeds = dict[str, int]  # For each global generator that the script has seeded, by its module.

_seeds: Seeds = {}
_is_in_script = False
_trail: tuple[int, ...] = (0,)  # The stage, and the vertices that the running task is made of.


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


def fingerprint(generator: Any) -> int:
    state = generator.getstate() if isinstance(generator, random.Random) else generator.state
    return xxhash.xxh3_64_intdigest(pickle.dumps(state))


def reseed(generator: Any, *entropy: int) -> None:
    seed = xxhash.xxh3_128_intdigest(repr(entropy).encode())
    if isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.state = type(generator)(seed).state


def mark_as_used(generator: Any) -> None:
    """Make the next copy of its state another, where possible with no change to the numbers that it gives.

    A Mersenne Twister never again reads the low bits of its first word, nor NumPy's others a spent half.
    """

    def following(word: int) -> int:
        return word & ~_LOW_BITS | word + 1 & _LOW_BITS

    if isinstance(generator, random.Random):
        if type(generator).getstate is not random.Random.getstate:
            generator.random()
            return
        version, (first, *words), gauss = generator.getstate()
        generator.setstate((version, (following(first), *words), gauss))
    elif (state := generator.state)["bit_generator"] == "MT19937":
        state["state"]["key"][0] = following(int(state["state"]["key"][0]))
        generator.state = state
    elif state.get("has_uint32") == 0:
        generator.state = state | {"uinteger": following(state["uinteger"])}
    else:
        generator.random_raw()


def may_draw_globally(names: Collection[str], modules: Collection[str]) -> bool:
    """Whether code that mentions these seems to use a global generator. It is seeded either way."""
    return not _DRAWING_NAMES.isdisjoint(names) or any(
        module.startswith(_GLOBAL_GENERATORS) for module in modules
    )


def _seeded_generators() -> dict[str, Any]:
    found = {"random": _global_generator("random")} if seeded.python_is_seeded() else {}
    if seeded.numpy_is_seeded():
        found["numpy.random"] = sys.modules["numpy.random"].get_bit_generator()
    return found


def script_has_seeded() -> bool:
    return bool(_seeded_generators())


def take_seeds() -> tuple[Seeds, list[Any]]:
    """The next job's seeds, taken in the script, and what tells them from a script's with other seeds."""
    seeds, origins = {}, []
    for module, generator in _seeded_generators().items():
        seeds[module] = fingerprint(generator)
        mark_as_used(generator)
        if module != "random":
            origins.append(generator.state["state"]["key"][1:3].tolist())
        elif not seeded.is_in_doubt():
            origins.append(generator.getstate()[1][1:3])
    return seeds, origins


def stage() -> int:
    return _trail[0]


def begin_task(seeds: Seeds | None, stage: int) -> None:
    """Set a task's seeds. With none, it runs in the script's process, and draws from its generators."""
    global _seeds, _trail, _is_in_script
    _is_in_script, seeds = seeds is None, seeds or {}
    for module in _seeds.keys() - seeds.keys():  # An earlier job seeded it.
        if module in sys.modules:
            sys.modules[module].seed()
    _seeds, _trail = seeds, (stage,)


def seed_globals(vertex: int, *, uses_numpy: bool) -> None:
    """Seed the global generators as a function is loaded. Fused functions draw in turn from one stream."""
    global _trail
    _trail += (vertex,)
    for module, seed in _seeds.items():
        if module == "random":
            reseed(_global_generator(module), seed, *_trail)
        elif uses_numpy or module in sys.modules:
            digest = xxhash.xxh3_128_digest(repr((seed, *_trail)).encode())
            importlib.import_module(module).seed(list(digest))


def reseed_globals() -> None:
    """Undo a seed that some module set when it was imported, the same in each worker."""
    for module in _GLOBAL_GENERATORS:
        if module in sys.modules and not (module in _seeds or _is_in_script):
            sys.modules[module].seed()
