"""Text functions of expressions. `len` and `contains` also work on lists."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from adryad.errors import UsageError
from adryad.expressions.datatypes import NONE, STR, DataType
from adryad.expressions.functions.definition import bracketed, function, passing_none
from adryad.expressions.inference import on_scalars, sampled
from adryad.expressions.operand import Operand
from adryad.expressions.sql import Value, by_types, only_if
from adryad.expressions.terms import Term

if TYPE_CHECKING:
    from adryad.expressions.functions.definition import Translator

# The code points that Python takes for white space.
_SPACES = [*range(9, 14), *range(28, 33), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)]
_SPACES += [0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_ALL_SPACES = " || ".join(f"chr({code})" for code in _SPACES)
_OTHER_SPACES = "'[" + "".join(f"\\x{{{code:x}}}" for code in _SPACES if code != 32) + "]'"
_IS_ASCII = "strlen({0}) = length({0})"  # Outside ASCII, DuckDB changes the case of some letters its own way.
_split_by_text = by_types(
    {"str str": only_if("{1} <> ''", "CASE WHEN {1} IS NOT NULL THEN string_split({0}, {1}) END")}
)


def _trimmed(name: str) -> dict[str, str]:
    return {"str": f"{name}({{0}}, {_ALL_SPACES})", "str str": f"{name}({{0}}, {{1}})"}


def _searched(test: Callable[[Any, Any], Any]) -> Callable[[Translator, Term], Any]:
    """A database's rule that tests where the second argument is in the first, and the number 1."""

    def rule(database: Translator, term: Term) -> Any:
        text = database.operand(term.args[0], STR)
        return database.unless_null(text, test(database.position(text, term.args[1]), database.bound(1)))

    return rule


def _split_shown(term: Term) -> str:
    given = ", ".join(map(repr, term.args[1:]))
    return f"{bracketed(term.args[0])}.split({'' if given == 'None' else given})"


def _split_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> Value | str:
    if [each.dtype for each in args] != [STR, NONE]:
        return _split_by_text(term, args, dtype)
    pieces = f"string_split(regexp_replace({args[0].sql}, {_OTHER_SPACES}, ' ', 'g'), ' ')"
    return Value(dtype, f"list_filter({pieces}, lambda piece: piece <> '')", superset=pieces)


def _pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None


def _extract(text: str, pattern: str, group: int | str) -> str | None:
    found = re.search(pattern, text)
    return found[group] if found else None


class Text(Operand):
    @function("len({0})", duckdb={"str": "length({0})", "list": "len({0})"})
    def len(self) -> Self:
        """The number of characters or items. It holds no records.

        >>> ad.col().len()("Oslo")
        4
        """
        return self._apply("len")

    @function(
        "{1} in {0}",
        cannot_fail=on_scalars,
        duckdb={"str str": "contains({0}, {1})"},
        database=_searched(lambda place, first: place >= first),
    )
    def contains(self, part: Any) -> Self:
        """`part in value`. It holds no records.

        >>> ad.col().contains("sl")("Oslo")
        True
        """
        return self._apply("contains", part)

    @function("{0}.lower()", duckdb={"str": only_if(_IS_ASCII, "lower({0})")})
    def lower(self) -> Self:
        """The text in small letters. It holds no records.

        >>> ad.col().lower()("Oslo")
        'oslo'
        """
        return self._apply("lower")

    @function("{0}.upper()", duckdb={"str": only_if(_IS_ASCII, "upper({0})")})
    def upper(self) -> Self:
        """The text in capitals. It holds no records.

        >>> ad.col().upper()("Oslo")
        'OSLO'
        """
        return self._apply("upper")

    @function("{0}.strip({rest})", duckdb=_trimmed("trim"))
    def strip(self, characters: Any = None) -> Self:
        """The text without white space, or these characters, at either end. It holds no records.

        >>> ad.col().strip()(" Oslo ")
        'Oslo'
        """
        return self._apply("strip", *[characters] * (characters is not None))

    @function("{0}.lstrip({rest})", duckdb=_trimmed("ltrim"))
    def lstrip(self, characters: Any = None) -> Self:
        """The text without white space, or these characters, at its start. It holds no records.

        >>> ad.col().lstrip("0")("0070")
        '70'
        """
        return self._apply("lstrip", *[characters] * (characters is not None))

    @function("{0}.rstrip({rest})", duckdb=_trimmed("rtrim"))
    def rstrip(self, characters: Any = None) -> Self:
        """The text without white space, or these characters, at its end. It holds no records.

        >>> ad.col().rstrip("0")("0070")
        '007'
        """
        return self._apply("rstrip", *[characters] * (characters is not None))

    @function(
        "{0}.startswith({1})",
        cannot_fail=on_scalars,
        duckdb={"str str": "starts_with({0}, {1})"},
        database=_searched(lambda place, first: place == first),
    )
    def startswith(self, prefix: Any) -> Self:
        """Whether the text starts with this, or with one of a tuple. It holds no records.

        >>> ad.col().startswith(("O", "R"))("Oslo")
        True
        """
        return self._apply("startswith", prefix)

    @function("{0}.endswith({1})", cannot_fail=on_scalars, duckdb={"str str": "ends_with({0}, {1})"})
    def endswith(self, suffix: Any) -> Self:
        """Whether the text ends with this, or with one of a tuple. It holds no records.

        >>> ad.col().endswith(".gz")("log.txt")
        False
        """
        return self._apply("endswith", suffix)

    @function("{0}.replace({rest})", duckdb={"str str str": only_if("{1} <> ''", "replace({0}, {1}, {2})")})
    def replace(self, old: Any, new: Any) -> Self:
        """The text with `new` in place of each `old`. It holds no records.

        >>> ad.col().replace(",", "")("1,000,000")
        '1000000'
        """
        return self._apply("replace", old, new)

    @function("{0}.find({1})", duckdb={"str str": "(strpos({0}, {1}) - 1)"})
    def find(self, part: Any) -> Self:
        """Where `part` first starts in the text, or -1. It holds no records.

        >>> ad.col().find("l")("Oslo")
        2
        """
        return self._apply("find", part)

    @function(passing_none("{0}.split({rest})", optional=True), shown=_split_shown, duckdb=_split_in_duckdb)
    def split(self, separator: Any = None, maxsplit: int = -1) -> Self:
        """A list of the text's parts, by default between runs of white space. It holds no records.

        >>> ad.from_iterable(["to be", "or"]).flat_map(ad.col().split()).collect()
        ['to', 'be', 'or']
        """
        return self._apply("split", separator, *[maxsplit] * (maxsplit != -1))

    @function(passing_none("{f}({1}, {0}) is not None", re.search))
    def matches(self, pattern: str) -> Self:
        """Whether `re.search` finds the pattern. It holds no records.

        >>> ad.col().matches("[0-9]+")("room 12")
        True
        """
        _pattern(pattern)
        return self._apply("matches", pattern)

    @function(passing_none("{f}({0}, {rest})", _extract), returns=partial(sampled, gives=STR))
    def extract(self, pattern: str, group: int | str = 1) -> Self:
        """That group of what `re.search` finds, or None. It holds no records.

        >>> ad.col().extract("room ([0-9]+)")("in room 12")
        '12'
        """
        compiled = _pattern(pattern)
        if group not in (*range(compiled.groups + 1), *compiled.groupindex):
            raise UsageError(
                f"{pattern!r} has no group {group!r}; add brackets, or pass group=0 for all of it"
            )
        return self._apply("extract", pattern, group)
