"""The decorator that makes both `ds.count()` and `ds.later.count()` from one definition of an action."""

import inspect
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Concatenate, get_args, overload

from adryad.query.api.actions import Action, run


class Deferring:
    """Marks a class whose action methods return an `Action`. Those of any other class run it."""


class action_method[**P, R]:
    """Decorates a method that returns an `Action[R]`. Its blocking form returns the `R`."""

    def __init__(self, method: Callable[Concatenate[Any, P], Action[R]]) -> None:
        self._deferred, self.__doc__ = method, method.__doc__

    @cached_property
    def _blocking(self) -> Callable[..., R]:
        @wraps(self._deferred)
        def blocking(owner: Any, /, *arguments: P.args, **keywords: P.kwargs) -> R:
            return run(self._deferred(owner, *arguments, **keywords))[0]

        signature = inspect.signature(self._deferred)
        (result,) = get_args(signature.return_annotation)
        result = None if result is type(None) else result
        vars(blocking)["__signature__"] = signature.replace(return_annotation=result)
        blocking.__annotations__ = {**blocking.__annotations__, "return": result}
        return blocking

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], R]: ...
    @overload
    def __get__(self, instance: Deferring, owner: type) -> Callable[P, Action[R]]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, R]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        method = self._deferred if issubclass(owner, Deferring) else self._blocking
        return method.__get__(instance, owner)
