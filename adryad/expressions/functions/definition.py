"""How an expression function is defined: one method, under one `@function` that holds all of its rules.

    @function("{0}.title()")
    def title(self) -> Self:
        return self._apply("title")

With that it runs in Python, and its types are checked. `duckdb=` and `database=` give it SQL.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from adryad.expressions import inference, sql
from adryad.expressions.datatypes import DataType
from adryad.expressions.terms import FUNCTIONS, Compiler, Function, Term

Code = Callable[[Compiler, Term, list[str]], str]


if TYPE_CHECKING:

    class Translator(Protocol):
        """What a `database=` rule builds SQL with. `storage/databases/translation.py` has the methods."""

        def operand(self, term: Term, dtype: DataType) -> Any: ...
        def bound(self, value: Any) -> Any: ...
        def position(self, text: Any, part: Term) -> Any: ...
        def unless_null(self, operand: Any, test: Any) -> Any: ...
        def condition(self, term: Term) -> Any: ...
        def joined(self, term: Term) -> Any: ...
        def negated(self, term: Term) -> Any: ...
        def among(self, term: Term, members: list[Any]) -> Any: ...
        def compared(self, term: Term) -> Any: ...


def passing_none(
    template: str, helper: Any = None, *, gives: bool | None = None, optional: bool = False
) -> Code:
    """Python for a function that `gives` None, or False, if any argument is None.

    In the template, `{rest}` is all arguments but the first, and `{f}` is the `helper`. With `optional`, a
    constant None after the first argument is passed as it is.
    """

    def code(compiler: Compiler, term: Term, args: list[str]) -> str:
        firsts, names = zip(*map(compiler.once, args), strict=True)
        tests = [
            f"{first} is None"
            for place, (first, each) in enumerate(zip(firsts, term.args, strict=True))
            if each.op != "constant" or (each.value is None and not (place and optional))
        ]
        applied = template.format(*names, rest=", ".join(names[1:]), f=helper and compiler.named(helper))
        return f"({gives} if {' or '.join(tests) or False} else {applied})"

    return code


def bracketed(term: Term) -> str:
    """A term's text, as the operand of another."""
    return f"({term})" if term.definition.is_infix else repr(term)


def _shown_as(template: str) -> Callable[[Term], str]:
    def shown(term: Term) -> str:
        args = list(map(repr, term.args))
        first = bracketed(term.args[0]) if "{0}" in template else ""
        return template.format(first, all=", ".join(args), rest=", ".join(args[1:]))

    return shown


def _shown_infix(term: Term) -> str:
    return f" {term.op} ".join(map(bracketed, term.args))


def define(
    name: str,
    python: str | Code,
    *,
    returns: Callable[[Term, list[DataType]], DataType] = inference.sampled,
    cannot_fail: Callable[[list[DataType]], bool] | None = None,
    shown: str | Callable[[Term], str] | None = None,
    duckdb: Mapping[str, str] | sql.Rule | None = None,
    duckdb_test: Callable[[Term, sql.Value], str] | None = None,
    conditions: int = 0,
    database: Callable[[Translator, Term], Any] | None = None,
) -> None:
    """Define the function of the terms that have this name.

    python: its meaning, which all SQL must match. Text is a template for `passing_none`.
    returns: its type rule, which raises UsageError for arguments that cannot work. By default, Python is
        tried on a sample of each type.
    cannot_fail: whether no values of these types make it raise, so that a filter may move.
    shown: how it is written. By default as a method or, if its name is a symbol, between its arguments.
    duckdb: its SQL; as templates for `sql.by_types`, or as a rule. Without any, it runs in Python.
    duckdb_test: in place of that, SQL for a condition, which may give NULL for False.
    conditions: how many of its first arguments count only as true or false, in `duckdb`.
    database: its SQLAlchemy expression or condition; or None, to leave it to Python.
    """
    is_infix = shown is None and not name.isidentifier()
    shown = shown or (_shown_infix if is_infix else f"{{0}}.{name}({{rest}})")
    FUNCTIONS[name] = Function(
        passing_none(python) if isinstance(python, str) else python,
        returns,
        cannot_fail,
        _shown_as(shown) if isinstance(shown, str) else shown,
        is_infix,
        sql.by_types(duckdb) if isinstance(duckdb, Mapping) else duckdb,
        duckdb_test,
        conditions,
        database,
    )


def function[F: Callable[..., Any]](python: str | Code, name: str = "", **rules: Any) -> Callable[[F], F]:
    """`define`, as a decorator for the method that makes such terms. The name is by default the method's."""

    def decorate(method: F) -> F:
        define(name or method.__name__, python, **rules)
        return method

    return decorate
