"""An expression as a tree that the optimizer can see through."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

from adryad.errors import UsageError

DEEPEST = 48  # Python's parser takes only so many brackets.
LARGEST = 20_000
INFIX = frozenset({"+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">=", "&", "|"})
ATTRIBUTES = ("year", "month", "day", "hour", "minute", "second")
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}

Path = tuple[str | int, ...]


class TooLarge(UsageError):
    pass


@dataclass(frozen=True, repr=False)
class Term:
    """`value` is a constant's value, an item's name, a dict's names, or the members for `is_in`."""

    op: str
    args: tuple[Term, ...] = ()
    value: Any = field(default=None, compare=False)
    spelling: str = field(init=False)  # Tells 1 from 1.0 and True.
    depth: int = field(init=False, compare=False)
    size: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        depth = 1 + max((each.depth for each in self.args), default=0)
        size = 1 + sum(each.size for each in self.args)
        if depth > DEEPEST or size > LARGEST:
            raise TooLarge(
                f"an expression may nest {DEEPEST} deep and have {LARGEST:,} parts; "
                "compute it in several steps, or in a function"
            )
        vars(self).update(spelling=repr(self.value), depth=depth, size=size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Term, (self.op, self.args, self.value)

    def as_fingerprinted(self) -> object:
        return self.op, self.args, self.spelling

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        from adryad.expressions.python import function_of

        return function_of(self)

    def __call__(self, record: Any) -> Any:
        return self.function(record)

    @property
    def path(self) -> Path | None:
        """If it only picks from the record."""
        if self.op != "item":
            return () if self.op == "record" else None
        return None if (above := self.args[0].path) is None else (*above, self.value)

    def paths(self) -> Iterator[Path]:
        """All that it reads of the record."""
        if (path := self.path) is not None:
            yield path
        else:
            for each in self.args:
                yield from each.paths()

    def walk(self) -> Iterator[Term]:
        yield self
        for each in self.args:
            yield from each.walk()

    def after(self, first: Term) -> Term:
        """This, of what `first` gives."""
        return self.replacing(RECORD, first)

    def replacing(self, old: Term, new: Term) -> Term:
        if self == old:
            return new
        args = tuple(each.replacing(old, new) for each in self.args)
        return item(args[0], self.value) if self.op == "item" else Term(self.op, args, self.value)

    @property
    def parts(self) -> dict[Any, Term]:
        """The fields of a dict or tuple that it builds."""
        names = self.value if self.op == "dict" else range(len(self.args)) if self.op == "tuple" else ()
        return dict(zip(names, self.args, strict=False))

    @property
    def conditions(self) -> tuple[Term, ...]:
        """Those that must all hold for it to."""
        return self.args if self.op == "&" else (self,)

    def __repr__(self) -> str:
        bare = list(map(repr, self.args))
        shown = [
            f"({text})" if each.op in INFIX else text for each, text in zip(self.args, bare, strict=True)
        ]
        if (path := self.path) is not None:
            return f"col({', '.join(map(repr, path))})"
        if self.op in INFIX:
            return f" {self.op} ".join(shown)
        match self.op:
            case "constant":
                return self.spelling if len(self.spelling) < 40 else reprlib.repr(self.value)
            case "item":
                return f"{shown[0]}[{self.value!r}]"
            case "~" | "negative":
                return f"{'~' if self.op == '~' else '-'}{shown[0]}"
            case "dict":
                return "{" + ", ".join(map("{!r}: {}".format, self.value, bare)) + "}"
            case "is_in":
                return f"{shown[0]}.is_in({reprlib.repr(self.value)})"
            case "tuple" | "when" | "abs" | "round" | "unless_it_fails":
                return f"{self.op.removeprefix('tuple')}({', '.join(bare)})"
            case "slice":
                return f"{shown[0]}[{':'.join('' if each == 'None' else each for each in bare[1:])}]"
            case "split" if bare[1:] == ["None"]:
                return f"{shown[0]}.split()"
        if self.op.startswith("as_"):
            return f"{shown[0]}.cast({self.op.removeprefix('as_')})"
        return f"{shown[0]}.{self.op}" + f"({', '.join(bare[1:])})" * (self.op not in ATTRIBUTES)


RECORD = Term("record")


def constant(value: Any) -> Term:
    return Term("constant", (), value)


def item(of: Term, name: str | int) -> Term:
    return of.parts.get(name) or Term("item", (of,), name)


def at(path: Path) -> Term:
    return reduce(item, path, RECORD)


def joined(op: str, terms: Iterable[Term]) -> Term:
    """`&` or `|` of any number, kept flat."""
    return Term(op, tuple(each for term in terms for each in (term.args if term.op == op else (term,))))


def unless_it_fails(condition: Term) -> Term:
    """True also where the condition raises, so that it may be tried on records that would never meet it."""
    return condition if condition.op == "unless_it_fails" else Term("unless_it_fails", (condition,))


def comparison(condition: Term) -> tuple[str, str, Any] | None:
    """The column, operator and constant, if that is all there is to a condition."""
    if condition.op == "unless_it_fails":
        return comparison(condition.args[0])
    op, args = condition.op, condition.args
    if op in MIRRORED and args[0].op == "constant":
        op, args = MIRRORED[op], args[::-1]
    if not args or len(path := args[0].path or ()) != 1 or not isinstance(path[0], str):
        return None
    if op in ("is_in", "is_none"):
        return path[0], op, condition.value
    return (path[0], op, args[1].value) if op in MIRRORED and args[1].op == "constant" else None
