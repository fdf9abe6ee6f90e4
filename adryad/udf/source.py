"""The syntax tree of a function, with proof that it is the code that runs: compiled again, it is equal."""

import __future__

import ast
import linecache
import warnings
from collections import defaultdict
from functools import cached_property, lru_cache
from types import CodeType

from adryad.introspection import nested_code

type Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class _File:
    def __init__(self, text: str, flags: int) -> None:
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._module = ast.parse(text)

    def _compile(self, statements: list[ast.stmt]) -> set[CodeType]:
        module = ast.Module(statements, [])
        return set(nested_code(compile(module, "", "exec", self._flags, dont_inherit=True)))

    @cached_property
    def _whole(self) -> set[CodeType]:
        return self._compile(self._module.body)

    def find(self, code: CodeType) -> Definition | None:
        for statement in self._module.body:
            if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
                found = _definitions(statement)[code.co_firstlineno, code.co_name]
                # A notebook compiles each statement alone, which gives other bytecode after an import.
                if (node := _innermost(found, code)) and (
                    code in self._whole or code in self._compile([statement])
                ):
                    return node
        return None


def _first_line(node: ast.stmt | Definition) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@lru_cache(maxsize=64)
def _definitions(statement: ast.stmt) -> defaultdict[tuple[int, str], list[Definition]]:
    found = defaultdict(list)
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            found[_first_line(node), getattr(node, "name", "<lambda>")].append(node)
    return found


def _innermost(candidates: list[Definition], code: CodeType) -> Definition | None:
    """The definition of the code. Lambdas that share a line are told apart by their instructions' columns."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]

    def holds(body: ast.expr) -> bool:
        start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        return bool(starts) and all(start <= each < end for each in starts)

    return next(
        (each for each in reversed(candidates) if isinstance(each, ast.Lambda) and holds(each.body)), None
    )


_file = lru_cache(maxsize=32)(_File)


@lru_cache(maxsize=4096)
def tree_of(code: CodeType) -> Definition | None:
    """The syntax tree of the code, or None if it has no source, or that has changed since it was compiled."""
    linecache.checkcache(code.co_filename)
    # The prompt and `python -c` keep their source by code, and not by a file's name.
    lines = linecache.getlines(code.co_filename) or linecache._getlines_from_code(code)  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # Python has given them once.
            return _file("".join(lines), code.co_flags & __future__.annotations.compiler_flag).find(code)
    except SyntaxError, ValueError, RecursionError:
        return None
