"""Pickling annotations and the script's typing objects, which Python evaluates late and pickle only names.

They are evaluated as they are captured. What names something undefined, such as an import under
`TYPE_CHECKING`, travels as a forward reference.
"""

import inspect
from annotationlib import Format, ForwardRef, call_annotate_function, call_evaluate_function, get_annotations
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any, NewType, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple, get_type_hints

TYPING_OBJECTS = (ForwardRef, TypeAliasType, NewType, TypeVar, ParamSpec, TypeVarTuple)
_LATE = ("value", "bound", "constraints", "default")
# Where a class keeps its annotations, or the means to work them out.
OF_A_CLASS = (
    "__annotate__",
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__classdictcell__",
)


def _leniently(evaluate: Callable[..., Any], subject: Any, otherwise: Any) -> Any:
    """Evaluate annotations that may raise: Python runs such a program as long as nothing looks at them."""
    for form in (Format.VALUE, Format.FORWARDREF, Format.STRING):
        with suppress(Exception):
            return evaluate(subject, format=form)
    return otherwise


def annotations_of(definition: Any) -> dict[str, Any]:
    """A callable's or a class's own annotations."""
    return dict(_leniently(get_annotations, definition, {})) if callable(definition) else {}


def with_texts_evaluated(found: dict[str, Any], scope: dict[str, Any]) -> dict[str, Any]:
    """The annotations, with what is written as text looked up in `scope`, where that can be done."""
    evaluated = dict(found)
    for name, annotation in found.items():
        holder = type("Holder", (), {"__annotations__": {name: annotation}})  # A class allows `ClassVar`.
        with suppress(Exception):
            evaluated |= get_type_hints(holder, {}, scope, include_extras=True)
    return evaluated


def type_parameters(definition: Any) -> dict[str, Any]:
    return {each.__name__: each for each in getattr(definition, "__type_params__", ())}


def signature_of(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Its parameters, with annotations left as text."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING)


def late_parts(obj: Any) -> dict[str, Any]:
    """What an alias or a type parameter works out on first use: its value, bound, constraints or default."""
    found = {part: getattr(obj, f"evaluate_{part}", None) for part in _LATE}
    return {part: _leniently(call_evaluate_function, each, Any) for part, each in found.items() if each}


class Evaluated:
    """Stands for an `__annotate__` function, whose closure holds the whole namespace of its class."""

    def __init__(self, annotate: Any, values: dict[str, Any] | None = None) -> None:
        self.annotations = _leniently(call_annotate_function, annotate, {}) if values is None else values
        self.texts: dict[str, str] = {}
        with suppress(Exception):
            self.texts = call_annotate_function(annotate, Format.STRING)

    def __call__(self, format: Format) -> dict[str, Any]:
        return dict(self.texts if format == Format.STRING else self.annotations)


def is_annotate(obj: Any) -> bool:
    return type(obj) is FunctionType and obj.__code__.co_name == "__annotate__"


def with_evaluated_annotations(function: FunctionType) -> FunctionType:
    """A twin of the function, whose `__annotations__` do not raise."""
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    for name in ("__qualname__", "__module__", "__doc__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = annotations_of(function)
    return twin


def late_attributes(function: FunctionType, found: dict[str, Any]) -> dict[str, Any]:
    """What cloudpickle leaves out of a function whose annotations are `found`."""
    late: dict[str, Any] = {"__type_params__": function.__type_params__} if function.__type_params__ else {}
    return late | ({"__annotate__": Evaluated(function.__annotate__, found)} if function.__annotate__ else {})


class TypingReducer:
    """Reduces typing objects to copies, for one pickle."""

    def __init__(self) -> None:
        self._owners: dict[Any, TypeAliasType] = {}  # Of type parameters.

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is ForwardRef:
            return _forward_reference, (obj.__forward_arg__, obj.__forward_module__)
        if kind is NewType:
            return NewType, (obj.__name__, obj.__supertype__), vars(obj)
        if kind is TypeAliasType:
            self._owners |= dict.fromkeys(obj.__type_params__, obj)
            statement = _Statement(obj.__name__, obj.__type_params__, late_parts(obj)["value"])
            return _alias, (statement.text, obj.__name__, obj.__module__), statement.parts, None, None, _fill
        if owner := self._owners.get(obj):
            return _parameter_of, (owner, owner.__type_params__.index(obj))
        if any(type(getattr(obj, f"evaluate_{part}", None)) is FunctionType for part in _LATE):
            statement = _Statement("Owner", [obj], None)  # Its bound may be the class that it belongs to.
            return _declared_parameter, (statement.text,), statement.parts, None, None, _fill
        keywords = late_parts(obj)
        for variance in ("covariant", "contravariant", "infer_variance"):
            keywords |= {variance: True} if getattr(obj, f"__{variance}__", False) else {}
        return _parameter, (kind, obj.__name__, keywords.pop("constraints", ()), keywords)


class _Statement:
    """A `type` statement whose parts are filled in after it has run, so that they can lead back to it."""

    def __init__(self, name: str, parameters: Iterable[Any], value: Any) -> None:
        self.parts: list[Any] = []
        declared = ", ".join(map(self._declare, parameters))
        self.text = f"type {name}{declared and f'[{declared}]'} = {self._slot(value)}"

    def _slot(self, value: Any) -> str:
        self.parts.append(value)
        return f"__parts__[{len(self.parts) - 1}]"

    def _declare(self, parameter: Any) -> str:
        late = late_parts(parameter)
        text: str = {ParamSpec: "**", TypeVarTuple: "*"}.get(type(parameter), "") + parameter.__name__
        if "bound" in late:
            text += f": {self._slot(late['bound'])}"
        elif late.get("constraints"):
            text += f": ({', '.join(map(self._slot, late['constraints']))},)"
        return f"{text} = {self._slot(late['default'])}" if parameter.has_default() else text


def _forward_reference(text: str, module: str | None) -> ForwardRef:
    return ForwardRef(text, module=module)


def _parameter(kind: Any, name: str, constraints: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return kind(name, *constraints, **keywords)


def _parameter_of(alias: TypeAliasType, position: int) -> Any:
    return alias.__type_params__[position]


def _alias(statement: str, name: str, module: str | None) -> Any:
    exec(statement, scope := {"__name__": module})
    return scope[name]


def _declared_parameter(statement: str) -> Any:
    return _alias(statement, "Owner", None).__type_params__[0]


def _fill(obj: Any, parts: list[Any]) -> None:
    for part in _LATE:
        if type(evaluate := getattr(obj, f"evaluate_{part}", None)) is FunctionType:
            evaluate.__globals__["__parts__"] = parts
