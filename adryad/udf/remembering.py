"""Early binding for functions that run later in the script: their variables stay as they were given."""

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from adryad.introspection import outer_variables


class Remembered:
    """A function whose reassigned variables are put back for each call. It still shares the rest."""

    def __init__(self, function: Callable[..., Any], seen: frozenset[Any] = frozenset()) -> None:
        self._function = function
        self._values: dict[str, Any] = {}
        if isinstance(function, FunctionType) and function not in seen:
            for name, value in outer_variables(function).items():
                is_helper = isinstance(value, FunctionType) and value.__globals__ is function.__globals__
                self._values[name] = Remembered(value, seen | {function}) if is_helper else value

    def recall(self) -> Callable[..., Any]:
        function = self._function
        if not isinstance(function, FunctionType):
            return function
        now = outer_variables(function)
        then = {
            name: each.recall() if isinstance(each, Remembered) else each
            for name, each in self._values.items()
        }
        changed = {name: value for name, value in then.items() if name not in now or now[name] is not value}
        if not changed:
            return function
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        closure = tuple(
            CellType(changed.pop(name)) if name in changed else cell for name, cell in cells.items()
        )
        scope = function.__globals__ | changed if changed else function.__globals__
        copy = FunctionType(code, scope, function.__name__, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy
