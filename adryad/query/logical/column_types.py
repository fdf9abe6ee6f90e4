"""Column lineage: the Arrow types that a plan's fields had at their source, for a writer to keep.

Records do not carry types, so each node's `outline` follows a field by its name, and through renames. The
writer checks every value, so a wrong guess here changes none.
"""

from functools import partial

from adryad.errors import AdryadError
from adryad.query.dag import walk
from adryad.query.logical.outline import Outline
from adryad.query.logical.plan import Node
from adryad.query.logical.record_types import RecordTypes


def outline_of(plan: Node) -> Outline:
    dtypes = RecordTypes()
    outlines: dict[Node, Outline] = {}
    for current in walk([plan]):
        given = Outline.of_all([outlines[each] for each in current.record_inputs])
        try:
            outlines[current] = current.outline(given, partial(dtypes.of, current))
        except AdryadError, OSError:  # For the job to report, unless it has no need of that source.
            outlines[current] = Outline({})
    return outlines[plan]
