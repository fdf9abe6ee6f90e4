"""The type of each node's records, where it is known, and the check of expressions against it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from adryad.errors import DataError, UsageError
from adryad.expressions.datatypes import (
    INT,
    NONE,
    STR,
    DataType,
    Many,
    Row,
    check_use,
    declared,
    tuple_of,
    type_of,
)
from adryad.expressions.terms import Term
from adryad.query.logical import deferred, files, joins, keyed, layout, positional, recordwise, sources
from adryad.query.logical.plan import Node, walk
from adryad.storage.formats.interface import has_members
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

ALL_FILES = math.inf

# These give records of their input, and look at nothing but their key, if they have one.
PASSING = {
    keyed.distinct,
    layout.assume_hash_partitioned,
    layout.assume_ordered,
    layout.best,
    layout.hash_partition,
    layout.range_partition,
    layout.sort,
    positional.limit,
    positional.repartition,
    positional.reverse,
    positional.sample,
    positional.skip,
    recordwise.concat,
    recordwise.hint,
    recordwise.sample_afresh,
}


def selectors_of(current: Node) -> Iterator[tuple[int, Selector]]:
    """Its keys and values, each with the input that it picks from."""
    for name, given in current.arguments.items():
        if isinstance(given, (Selector, Order)):
            yield int(name == "other_key"), given.selector if isinstance(given, Order) else given
    for fold in current.arguments.get("folds", ()):
        yield from ((0, each) for each in fold.selectors)


def _expressions(current: Node) -> Iterator[tuple[int, Term, str]]:
    """Each with the input that it picks from, and its use."""
    for side, selector in selectors_of(current):
        yield from ((side, term, "") for term in selector.expressions)
    for fold in current.arguments.get("folds", ()):
        if fold.value_use and fold.selector.term in fold.selector.expressions:
            yield 0, fold.selector.term, fold.value_use
    for step in current.arguments.get("run", ()):
        if step.term and step.kind != "map_values":
            yield 0, step.term, "iterated" if step.kind == "flat_map" else ""


def check(nodes: Iterable[Node]) -> None:
    """Raises UsageError for an expression that cannot work. The plan must be as it was written."""
    known, thorough = RecordTypes(), RecordTypes(ALL_FILES)
    for current in nodes:
        for side, term, use in _expressions(current):
            try:
                check_use(term, known.of(current.inputs[side]), use)
            except UsageError:  # Other files may have the column, or another type for it.
                known = thorough
            if known is thorough:
                check_use(term, known.of(current.inputs[side]), use)


class RecordTypes:
    """Worked out only when asked for, since a source's takes a look at its files.

    The largest file speaks for a source. With `most_files` all must agree, and there must be no more.
    """

    def __init__(self, most_files: float | None = None) -> None:
        self._known: dict[Node, DataType] = {}
        self._most_files = most_files

    def of(self, root: Node) -> DataType:
        for each in walk([root], lambda current: current in self._known or not _rule_for(current)):
            if each not in self._known:
                rule = _rule_for(each)
                rule = partial(_read, most_files=self._most_files) if rule is _read else rule
                self._known[each] = rule and rule(each, *[self._known[source] for source in each.inputs])
        return self._known[root]


def _rule_for(current: Node) -> Callable[..., DataType] | None:
    if current.operation in PASSING or current.operation is deferred.persist:
        return lambda _, *inputs: inputs[0] if len(set(inputs)) == 1 else None
    if current.operation is recordwise.steps and not all(x.term or x.only_drops for x in current["run"]):
        return None
    is_query = "database" in current.arguments
    return (lambda _: current["format"].dtype()) if is_query else _RULES.get(current.operation)


def _read(current: Node, most_files: float | None = None) -> DataType:
    storage, format = current["location"].storage.fresh(), current["format"]
    listed = current["location"].files(storage)
    if format.dtype_varies and any(has_members(format, file) for file in listed):
        return None
    if format.dtype_varies:
        format, listed = format.among(storage, current["location"], listed)
    if most_files is None or not format.dtype_varies:
        listed = [max(listed, key=lambda file: file.size)]
    dtype: DataType = None
    for file in listed if len(listed) <= (most_files or 1) else ():
        with suppress(DataError, OSError):  # For the job to report, if it comes to read this file.
            found = format.dtype(storage, file)
            if dtype and found and (found := _common(dtype, found)) is None:
                dtype = None
                break
            dtype = found or dtype
    return tuple_of(STR, dtype) if current["with_path"] else dtype


def _common(one: DataType, other: DataType) -> DataType:
    """The data type of records that are of either."""
    if isinstance(one, Row) and isinstance(other, Row) and one != other:
        ours, theirs = dict(one.fields), dict(other.fields)
        if ours.keys() == theirs.keys():
            return replace(one, fields=tuple((name, _common(ours[name], theirs[name])) for name in ours))
    return one if other in (one, NONE) else other if one == NONE else None


def _steps(current: Node, dtype: DataType) -> DataType:
    for step in current["run"]:
        if step.kind == "map":
            dtype = type_of(step.term, dtype)
        elif step.kind == "flat_map":
            dtype = items.of if isinstance(items := type_of(step.term, dtype), Many) else None
        elif step.kind != "filter":
            dtype = None
    return dtype


def _picked(selector: Selector, dtype: DataType) -> DataType:
    try:
        return type_of(selector.term, dtype) if selector.term else None
    except UsageError:  # A plain field name that is wrong is for the job to report, with the record.
        return None


def _aggregate(current: Node, dtype: DataType) -> DataType:
    shape, key = current["shape"], _picked(current["key"], dtype)
    results = [
        _picked(each.selector, dtype) if each.returns_a_value else declared(each.result_type)
        for each in current["folds"]
    ]
    if not shape.names:
        return tuple_of(key, *results)
    if isinstance(shape.key_fields, str):
        fields = [(shape.key_fields, key)]
    else:
        fields = [
            (name, key.fields[n][1] if isinstance(key, Row) else None)
            for n, name in enumerate(shape.key_fields)
        ]
    return Row("dict", (*fields, *zip(shape.names, results, strict=True)))


def _join(current: Node, left: DataType, right: DataType) -> DataType:
    how = current["how"]
    if how in ("semi", "anti", "group"):
        return tuple_of(left, None) if how == "group" else left
    lacking = how in ("right", "outer"), how in ("left", "outer")
    sides = zip((left, right), lacking, strict=True)
    return tuple_of(*[replace(x, optional=True) if may and isinstance(x, Row) else x for x, may in sides])


_RULES: dict[Callable[..., Any], Callable[..., DataType]] = {
    files.read: _read,
    sources.held: lambda current: current["records"].dtype,
    sources.numbers: lambda _: INT,
    recordwise.steps: _steps,
    keyed.aggregate: _aggregate,
    joins.join: _join,
    positional.number: lambda _, dtype: tuple_of(INT, dtype),
    positional.pair_up: lambda _, left, right: tuple_of(left, right),
    joins.cross: lambda _, left, right: tuple_of(left, right),
}
