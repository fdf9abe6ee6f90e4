"""Type inference over a logical plan, by each node's own `dtype`, and the check of expressions against it."""

import math
from collections.abc import Iterable

from adryad.errors import UsageError
from adryad.expressions.datatypes import DataType
from adryad.expressions.inference import check_use
from adryad.query.dag import walk
from adryad.query.logical.files import ReadFiles
from adryad.query.logical.plan import Node

ALL_FILES = math.inf


def check(nodes: Iterable[Node]) -> None:
    """Raises UsageError for an expression that cannot work. The plan must be as it was written."""
    known, thorough = RecordTypes(), RecordTypes(ALL_FILES)
    for current in nodes:
        for side, term, use in current.expressions():
            try:
                check_use(term, known.of(current.inputs[side]), use)
            except UsageError:  # Other files may have the column, or another type for it.
                known = thorough
            if known is thorough:
                check_use(term, known.of(current.inputs[side]), use)


class RecordTypes:
    """The data type of each node's records, inferred only when asked for, since that may open files.

    The largest file speaks for a source. With `most_files` all must agree, and there must be no more.
    """

    def __init__(self, most_files: float | None = None) -> None:
        self._known: dict[Node, DataType] = {}
        self._most_files = most_files

    def of(self, root: Node) -> DataType:
        for each in walk([root], lambda current: current in self._known or not current.has_dtype):
            if each not in self._known:
                self._known[each] = self._infer(each) if each.has_dtype else None
        return self._known[root]

    def _infer(self, current: Node) -> DataType:
        if isinstance(current, ReadFiles):
            return current.dtype_within(self._most_files)
        return current.dtype(*[self._known[source] for source in current.inputs])
