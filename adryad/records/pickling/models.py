"""Pickling pydantic's recursive models and validated functions, which pickle alone cannot copy."""

import sys
from typing import Any

from adryad.records.pickling import annotations

_COMPILED = ("__pydantic_validator__", "__pydantic_serializer__")


def is_pydantics(cls: type) -> bool:
    return str(cls.__module__).startswith("pydantic.")


def reduce_validated(wrapper: Any) -> Any:
    """What `validate_call` makes, without the namespaces that it was compiled in: the script's every name.

    In their place go the types and options that came of them, by which a checkpoint knows it.
    """
    if not wrapper.__pydantic_complete__:
        wrapper._create_validators()
    slots = {name: getattr(wrapper, name) for name in type(wrapper).__slots__}
    if type(wrapper.ns_resolver) is not dict:  # It is not a copy already.
        outer, inner = wrapper.ns_resolver.types_namespace
        found = annotations.annotations_of(wrapper.schema_type)
        slots["ns_resolver"] = annotations.with_texts_evaluated(found, {**outer, **inner})
        slots["config_wrapper"] = wrapper.config_wrapper.config_dict
    return object.__new__, (type(wrapper),), (None, slots)


def complete(cls: Any) -> None:
    """Finish building a model that names a later class, which a worker could not look up on first use."""
    if vars(cls).get("__pydantic_complete__") is False and not is_pydantics(cls):
        options = {"raise_errors": False, "_parent_namespace_depth": 0}
        if hasattr(cls, "model_rebuild"):
            cls.model_rebuild(**options)
        else:
            sys.modules["pydantic.dataclasses"].rebuild_dataclass(cls, **options)


def compile_later(members: dict[str, Any]) -> None:
    """Put off compiling schemas, which are not yet whole while a cycle of models is being loaded."""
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
