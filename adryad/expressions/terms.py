"""Terms: the trees behind expressions, which the optimizer rewrites and which compile to Python."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from adryad.errors import UsageError

if TYPE_CHECKING:
    from adryad.expressions.datatypes import DataType

DEEPEST = 48  # Python's parser takes only so many brackets.
LARGEST = 20_000
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}

Path = tuple[str | int, ...]


class TooLarge(UsageError):
    """An expression is deeper or larger than Python can compile."""


class Function(NamedTuple):
    """All that is known of one function or operator. `functions/definition.py` describes each rule."""

    python: Callable[[Compiler, Term, list[str]], str]
    returns: Callable[[Term, list[DataType]], DataType]
    cannot_fail: Callable[[list[DataType]], bool] | None
    shown: Callable[[Term], str]
    is_infix: bool
    duckdb: Callable[..., Any] | None
    duckdb_test: Callable[..., str] | None
    conditions: int
    database: Callable[[Any, Term], Any] | None


FUNCTIONS: dict[str, Function] = {}


@cache
def _functions() -> dict[str, Function]:
    """Every definition. They load on first use, so that a worker that meets no expression starts sooner."""
    import_module("adryad.expressions.language")
    return FUNCTIONS


@dataclass(frozen=True, repr=False)
class Term:
    """A node of an expression: the name of a function, and its arguments.

    `value` is a constant's value, an item's name, a dict's names, or the members for `is_in`.
    """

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

    @property
    def definition(self) -> Function:
        return _functions()[self.op]

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        """The term as a Python function of a record."""
        return _compiled(self)

    def __call__(self, record: Any) -> Any:
        return self.function(record)

    @property
    def path(self) -> Path | None:
        """The names and positions that lead to its value, if it only picks from the record."""
        if self.op != "item":
            return () if self.op == "record" else None
        return None if (above := self.args[0].path) is None else (*above, self.value)

    def paths(self) -> Iterator[Path]:
        """The paths into the record that it reads."""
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
        """The term that applies this one to the result of `first`."""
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
        """Its conjuncts: the terms that must all be true for it to be."""
        return self.args if self.op == "&" else (self,)

    def __repr__(self) -> str:
        return self.definition.shown(self)


class Compiler:
    """Writes terms as Python expressions, to run with `scope` as their globals. Constants stay data."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {}
        self.record = ""  # The code for the record that the present term works on.
        self._numbers = itertools.count()

    def code(self, term: Term, record: str) -> str:
        self.record = record
        return term.definition.python(self, term, [self.code(each, record) for each in term.args])

    def named(self, value: Any) -> str:
        """A new global that holds the value."""
        self.scope[name := f"constant{next(self._numbers)}"] = value
        return name

    def once(self, code: str) -> tuple[str, str]:
        """The code for a value's first use, which computes it, and for its later uses."""
        name = code if code.isidentifier() else f"value{next(self._numbers)}"
        return (code if name == code else f"({name} := {code})"), name


@lru_cache(maxsize=256)
def _compiled(term: Term) -> Callable[[Any], Any]:
    compiler = Compiler()
    source = f"lambda record: {compiler.code(term, 'record')}"
    function: Callable[[Any], Any] = eval(compile(source, "<adryad expression>", "eval"), compiler.scope)
    return function


RECORD = Term("record")


def constant(value: Any) -> Term:
    return Term("constant", (), value)


def item(of: Term, name: str | int) -> Term:
    return of.parts.get(name) or Term("item", (of,), name)


@cache
def has_items(cls: type) -> bool:
    """Whether a field's name is a key of such records, and not an attribute."""
    return issubclass(cls, Mapping) or (hasattr(cls, "keys") and hasattr(cls, "__getitem__"))


def at(path: Path) -> Term:
    return reduce(item, path, RECORD)


def joined(op: str, terms: Iterable[Term]) -> Term:
    """One flat `&` or `|` of all the terms."""
    return Term(op, tuple(each for term in terms for each in (term.args if term.op == op else (term,))))


def unless_it_fails(condition: Term) -> Term:
    """A condition that is also true where it raises, for records that the original would never meet."""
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
