"""Runs the interpreter on one function, and turns its findings into answers."""

import ast
import inspect
from annotationlib import Format
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from adryad.introspection import is_async
from adryad.udf.analysis import classes
from adryad.udf.analysis.answers import Analysis, Answer
from adryad.udf.analysis.findings import Findings
from adryad.udf.analysis.frames import all_variables, scope_of
from adryad.udf.analysis.statements import Interpreter
from adryad.udf.analysis.values import ARGUMENT, Arguments, Inside, Known, Source, State, Value, state_of
from adryad.udf.source import tree_of


def summarize(function: Any, sent_with: Iterable[Any] = ()) -> Analysis:
    interpreter, site = Interpreter(), ast.Pass()
    found, itself = interpreter.found, State(None, getattr(function, "__name__", "self"), function)
    try:
        found.heap.is_stale = True
        while found.heap.is_stale:
            interpreter.start_again()
            result = interpreter.call(interpreter.known(function, itself), _arguments_for(function), site)
            interpreter.observe(result)
            given = interpreter.objects_within(result)
    except Exception:  # It is too large, or has captured an object that cannot bear to be looked at.
        awaitable = Answer.YES if is_async(function) else Answer.UNKNOWN
        return Analysis(returns_awaitable=awaitable, doubtful=(itself, *all_variables(function)))
    for each in dict.fromkeys(filter(classes.is_followed, sent_with)):
        if each not in interpreter.followed and not classes.is_generated(each):
            other = summarize(each)
            found.exposed.update(other.carried, other.lost, set(other.doubtful) - other.lazy)
    lazy = found.sort_guarded()
    carried, lost, doubtful = _sort_changes(found, lazy)
    is_repeatable = Answer.NO if carried else found.is_repeatable
    if is_repeatable is Answer.YES and doubtful:
        is_repeatable = Answer.UNKNOWN
    return Analysis(
        found.changes_argument,
        is_repeatable,
        _is_awaitable(result),
        _is_awaitable(interpreter.items(result)),
        _catches(function),
        Answer.UNKNOWN if found.refilled & given or found.has_opaque_generator else Answer.NO,
        Answer.UNKNOWN if Source.FOREIGN in given or any(map(state_of, given)) else Answer.NO,
        _in_order(carried),
        _in_order(lost),
        _in_order(doubtful),
        frozenset(lazy),
        found.reached,
        bool(carried & found.awaited),
        _async_loops(function),
    )


def _arguments_for(function: Any) -> Arguments:
    """An operator may pass more than one, but never one that has a default."""
    try:
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    except Exception:
        return Arguments([ARGUMENT])
    required = [
        each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
    ]
    return Arguments([ARGUMENT] * max(1, len(required)))


def _sort_changes(found: Findings, lazy: set[State]) -> tuple[set[State], set[State], set[State]]:
    caches = {*found.fills, *found.memoized}
    # A worker cannot watch these, since filling a cache would look like a change to what holds it.
    holders = {each for state in caches for each in state.and_wholes}
    holders |= {each for state in lazy for each in state.and_wholes[1:]}
    written = (
        {state for state, _ in found.writes}
        | found.inspected_among(found.filled)
        | (found.ambiguous & holders)
    )
    carried = set(filter(found.is_observed, written))
    unread = {state for state in found.fills if not found.is_observed(state)}
    lost = ({state for state, is_sure in found.writes if is_sure} | unread) - carried
    doubtful = written | found.ambiguous | found.exposed | found.inspected_among(found.defaulted)
    return carried, lost, doubtful - carried - lost - holders


def _in_order(states: set[State]) -> tuple[State, ...]:
    return tuple(sorted(states, key=lambda state: state.name))


def _is_awaitable(result: Value) -> Answer:
    if Source.AWAITABLE in result:
        return Answer.YES
    is_open = Source.FOREIGN in result or any(
        isinstance(each, Inside)
        or (isinstance(each, Known) and inspect.isawaitable(each.obj))
        or hasattr(getattr(each, "cls", None), "__await__")
        for each in result
    )
    return Answer.UNKNOWN if is_open else Answer.NO


def _catches(function: Any) -> Answer:
    node = tree_of(function.__code__) if isinstance(function, FunctionType) else None
    return Answer.UNKNOWN if node is None else Answer.YES if scope_of(node).catches else Answer.NO


def _async_loops(function: Any) -> frozenset[int]:
    """Not those over a call with arguments, such as `aiter(x)`, whose place is also the call's."""
    if not (inspect.isasyncgenfunction(function) and isinstance(function, FunctionType)):
        return frozenset()
    loops: list[ast.AsyncFor | ast.comprehension] = []
    for node in ast.walk(tree_of(function.__code__) or ast.Pass()):
        if isinstance(node, ast.AsyncFor):
            loops.append(node)
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):  # A generator is run by others.
            loops += [each for each in node.generators if each.is_async]
    places = {
        (source.lineno, source.end_lineno, source.col_offset, source.end_col_offset)
        for source in (loop.iter for loop in loops)
        if not (isinstance(source, ast.Call) and (source.args or source.keywords))
    }
    return frozenset(2 * n for n, place in enumerate(function.__code__.co_positions()) if place in places)
