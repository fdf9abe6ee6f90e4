"""Copies of pydantic's recursive models, which pickle alone cannot make."""

import sys
from typing import Any

_COMPILED = ("__pydantic_validator__", "__pydantic_serializer__")


def complete(cls: Any) -> None:
    """A model that names a later class looks it up when first used, and a worker would not find it."""
    if vars(cls).get("__pydantic_complete__") is False and not cls.__module__.startswith("pydantic."):
        options = {"raise_errors": False, "_parent_namespace_depth": 0}
        if hasattr(cls, "model_rebuild"):
            cls.model_rebuild(**options)
        else:
            sys.modules["pydantic.dataclasses"].rebuild_dataclass(cls, **options)


def compile_later(members: dict[str, Any]) -> None:
    """While a cycle of models is being loaded, their schemas are not yet whole."""
    schema = members.get("__pydantic_core_schema__")
    if type(schema) is dict and schema.get("type") == "definitions":
        for name in _COMPILED:
            if type(members.get(name)).__module__.startswith("pydantic_core"):
                members[name] = _Later(name, *members[name].__reduce__())


class _Later:
    def __init__(self, name: str, make: Any, arguments: tuple[Any, ...]) -> None:
        self._name, self._make, self._arguments = name, make, arguments

    def __get__(self, instance: Any, owner: type) -> Any:
        setattr(owner, self._name, made := self._make(*self._arguments))
        return made
