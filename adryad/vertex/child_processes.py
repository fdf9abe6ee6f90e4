"""A function's own use of `multiprocessing`, in a worker, where the script cannot be imported."""

from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from adryad import platform
from adryad.errors import UsageError
from adryad.introspection import CACHED_FUNCTION


def prepare_multiprocessing() -> None:
    platform.fork_child_processes()
    ForkingPickler.reducer_override = _refuse_the_scripts  # type: ignore[method-assign,assignment]


def _refuse_the_scripts(pickler: ForkingPickler, obj: Any) -> Any:
    if issubclass(type(obj), (type, FunctionType, CACHED_FUNCTION)) and obj.__module__ == "__main__":
        raise UsageError(
            f"`{obj.__qualname__}` is defined in the script, so `multiprocessing` cannot send it from a "
            "worker to another process. Define it in a module that the script imports"
        )
    return NotImplemented
