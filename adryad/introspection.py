"""Introspection of users' functions: their names, their modules and the variables that they use."""

import functools
import inspect
import os
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

import cloudpickle

from adryad.errors import UsageError

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_DISPATCHING = getattr(functools.singledispatch(repr), "__code__", None)
CACHED_FUNCTION: Any = type(cache(repr))
# From Python 3.15, what `lazy import` leaves among the globals until the name is first used.
LAZY_IMPORTS: tuple[type, ...] = ()
if sys.version_info >= (3, 15):
    LAZY_IMPORTS = (types.LazyImportType,)

captured_classes: WeakSet[type] = WeakSet()  # Those that travel by value, wherever they were defined.


def is_adryad_file(path: str) -> bool:
    return path.startswith((PACKAGE_FOLDER, "<adryad"))


@cache
def is_user_file(path: str) -> bool:
    """Whether `path` is the user's own code, as opposed to an installed library."""
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or is_adryad_file(path) or path.startswith((_STANDARD_LIBRARY, "<frozen")))


def is_user_module(name: str | None) -> bool:
    path = getattr(sys.modules.get(name or ""), "__dict__", {}).get("__file__")
    return name != "__main__" and isinstance(path, str) and path.endswith(".py") and is_user_file(path)


def ship_unimportable(obj: Any) -> None:
    """Send a module's contents by value if it was loaded from a path where `import` would not look."""
    name = obj.__name__ if isinstance(obj, ModuleType) else getattr(obj, "__module__", None)
    if name and is_user_module(name) and not _importable(sys.modules[name]):
        cloudpickle.register_pickle_by_value(sys.modules[name])


@cache
def _importable(module: ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    return spec is not None and (top != module.__name__ or spec.origin == module.__file__)


def travels_by_name(function: Any) -> bool:
    name = getattr(function, "__module__", None) or "__main__"
    shipped = cloudpickle.list_registry_pickle_by_value()
    with suppress(AttributeError, KeyError):
        found = reduce(getattr, function.__qualname__.split("."), sys.modules[name])
        return found is function and name != "__main__" and name not in shipped
    return False


def is_dispatcher(obj: Any) -> bool:
    """Whether `functools.singledispatch` made it."""
    return type(obj) is FunctionType and obj.__code__ is _DISPATCHING


def reduce_decorated(obj: Any) -> Any:
    """Decorate again on loading: what `functools` makes holds locks and weak references, or is only named."""
    if type(obj) is cached_property:
        return cached_property, (obj.func,), {"attrname": obj.attrname}
    if type(obj) is CACHED_FUNCTION and not travels_by_name(obj):
        attributes = {name: value for name, value in vars(obj).items() if name != "cache_parameters"}
        return _cached, (obj.__wrapped__, obj.cache_parameters()), attributes
    if is_dispatcher(obj) and not travels_by_name(obj):
        registry = dict(vars(obj)["registry"])
        return functools.singledispatch, (registry[object],), registry, None, None, _register_all
    return NotImplemented


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _register_all(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def describe(function: Any) -> str:
    """A short name for messages and plans, such as "parse at job.py:12"."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None)
    name = getattr(function, "__qualname__", None) or type(function).__name__
    name = name.rpartition("<locals>.")[2]
    if isinstance(code, CodeType) and is_user_file(code.co_filename):
        return f"{name} at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    return str(name)


def printable(text: str) -> str:
    """The text without lone surrogates, which undecodable file names have and messages cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def is_async(function: Any) -> bool:
    forms = (function, type(function).__call__) if callable(function) else ()
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in forms)


def refuse_async(function: Any) -> None:
    if is_async(function):
        raise UsageError(
            f"{describe(function)} is async, and this step takes a plain function. "
            "Await things in an earlier `map`, `flat_map`, `filter` or `map_batches`"
        )


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def names_in(function: FunctionType) -> set[str]:
    """The globals and attributes that the function's text mentions."""
    return {name for code in nested_code(function.__code__) for name in code.co_names}


def resolved(value: Any) -> Any:
    """What a lazy import stands for, if it can be imported; any other value as it is."""
    if type(value) in LAZY_IMPORTS:
        with suppress(ImportError):
            return value.resolve()
    return value


def resolve_imports(function: FunctionType) -> None:
    """Carry out the lazy imports that the function uses, as its first call would."""
    scope = function.__globals__
    for name in names_in(function) if LAZY_IMPORTS else ():
        if type(scope.get(name)) in LAZY_IMPORTS:
            scope[name] = resolved(scope[name])


def outer_variables(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosing variables that the function uses."""
    code, scope = function.__code__, function.__globals__
    found = {name: resolved(scope[name]) for name in sorted(names_in(function)) if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            found[name] = cell.cell_contents
    return found


def variables(function: FunctionType) -> dict[str, Any]:
    """All the values that the function takes from outside, its defaults included."""
    found, code = outer_variables(function), function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    found.update(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
    return found | (function.__kwdefaults__ or {})
