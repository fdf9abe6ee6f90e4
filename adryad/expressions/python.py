"""What each term means: the Python that it compiles to. Other providers must give the same answers."""

import datetime
import itertools
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from adryad.expressions.terms import ATTRIBUTES, Term

_METHODS = "lower upper strip lstrip rstrip startswith endswith replace split find weekday strftime"
ORDERINGS = ("<", "<=", ">", ">=")

# These give None, or False for an ordering, if any argument is None. `{rest}` is all but the first.
TEMPLATES = {
    **{op: f"{{0}} {op} {{1}}" for op in ("+", "-", "*", "/", "//", "%", "**", *ORDERINGS)},
    **{name: f"{{0}}.{name}({{rest}})" for name in _METHODS.split()},
    **{name: f"{{0}}.{name}" for name in ATTRIBUTES},
    **{name: f"{name}({{0}}, {{rest}})" for name in ("abs", "round", "len")},
    **{f"as_{name}": f"{name}({{0}})" for name in ("int", "float", "str", "bool", "Decimal")},
    "as_date": "as_date({0})",
    "as_datetime": "as_datetime({0})",
    "negative": "-{0}",
    "slice": "{0}[{1}:{2}]",
    "contains": "{1} in {0}",
    "matches": "re.search({1}, {0}) is not None",
    "extract": "extract({0}, {rest})",
    "strptime": "datetime.strptime({0}, {1})",
}


@cache
def has_items(kind: type) -> bool:
    """Whether a field's name is a key of such records, and not an attribute."""
    return issubclass(kind, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__"))


def _field(record: Any, name: str | int) -> Any:
    if record is None:
        return None
    return record[name] if isinstance(name, int) or has_items(type(record)) else getattr(record, name)  # type: ignore[arg-type]


def _as_datetime(value: Any) -> datetime.datetime:
    if isinstance(value, datetime.datetime):
        return value
    if isinstance(value, datetime.date):
        return datetime.datetime.combine(value, datetime.time())
    return datetime.datetime.fromisoformat(value)


def _extract(text: str, pattern: str, group: int | str) -> str | None:
    found = re.search(pattern, text)
    return found[group] if found else None


def _unless_it_fails(condition: Callable[[Any], Any], record: Any) -> Any:
    try:
        return condition(record)
    except Exception:
        return True


HELPERS: dict[str, Any] = {
    "field": _field,
    "as_date": lambda value: _as_datetime(value).date(),
    "as_datetime": _as_datetime,
    "extract": _extract,
    "unless_it_fails": _unless_it_fails,
    "datetime": datetime.datetime,
    "Decimal": Decimal,
    "re": re,
}


class Compiler:
    """Writes terms as Python expressions, to run with `scope` as their globals. Constants stay data."""

    def __init__(self) -> None:
        self.scope = dict(HELPERS)
        self._numbers = itertools.count()

    def _named(self, value: Any) -> str:
        self.scope[name := f"constant{next(self._numbers)}"] = value
        return name

    def _once(self, code: str) -> tuple[str, str]:
        """How to write a value the first time, and after that."""
        name = code if code.isidentifier() else f"value{next(self._numbers)}"
        return (code if name == code else f"({name} := {code})"), name

    def code(self, term: Term, record: str) -> str:
        args = [self.code(each, record) for each in term.args]
        match term.op:
            case "record":
                return record
            case "constant":
                return self._named(term.value)
            case "item":
                (first, whole), name = self._once(args[0]), self._named(term.value)
                usual = "dict" if isinstance(term.value, str) else "tuple"
                return f"({whole}[{name}] if type({first}) is {usual} else field({whole}, {name}))"
            case "dict":
                pairs = zip(map(self._named, term.value), args, strict=True)
                return "{" + ", ".join(map(": ".join, pairs)) + "}"
            case "tuple":
                return f"({''.join(f'{each}, ' for each in args)})"
            case "&" | "|":
                return f"(True if {(' and ' if term.op == '&' else ' or ').join(args)} else False)"
            case "~":
                return f"(not {args[0]})"
            case "==" | "!=":
                return f"({args[0]} {term.op} {args[1]})"
            case "is_none":
                return f"({self._once(args[0])[0]} is None)"
            case "is_in":
                return f"({args[0]} in {self._named(frozenset(term.value))})"
            case "when":
                return f"({args[1]} if {args[0]} else {args[2]})"
            case "fill_none":
                first, value = self._once(args[0])
                return f"({args[1]} if {first} is None else {value})"
            case "unless_it_fails":
                return f"unless_it_fails({self._named(term.args[0].function)}, {record})"
        return self._passing_none_on(term, args)

    def _passing_none_on(self, term: Term, args: list[str]) -> str:
        firsts, names = zip(*map(self._once, args), strict=True)
        tests = [
            f"{first} is None"
            for place, (first, each) in enumerate(zip(firsts, term.args, strict=True))
            if each.op != "constant" or (each.value is None and not (place and term.op in ("slice", "split")))
        ]
        otherwise = False if term.op in ORDERINGS else None
        return f"({otherwise} if {' or '.join(tests) or False} else {applied(term.op, names)})"


def applied(op: str, names: tuple[str, ...]) -> str:
    return TEMPLATES[op].format(*names, rest=", ".join(names[1:]))


@lru_cache(maxsize=256)
def function_of(term: Term) -> Callable[[Any], Any]:
    compiler = Compiler()
    source = f"lambda record: {compiler.code(term, 'record')}"
    function: Callable[[Any], Any] = eval(compile(source, "<adryad expression>", "eval"), compiler.scope)
    return function
