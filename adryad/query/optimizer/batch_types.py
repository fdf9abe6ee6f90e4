"""Arrow batches of `map_batches` keep the source types that values cannot tell: nanoseconds, and maps.

Numbers stay 64 bits wide, as Arrow's arithmetic on narrower ones overflows sooner.
"""

from adryad.query.logical.plan import Node
from adryad.query.logical.recordwise import Calls, MapBatches
from adryad.query.optimizer.scope import Scope


def applies_to(current: Node) -> bool:
    return isinstance(current, MapBatches | Calls) and current.format == "arrow" and current.like is None


def rewrite(current: Node, scope: Scope) -> Node:
    if not applies_to(current):
        return current
    import pyarrow as pa

    from adryad.query.logical.column_types import outline_of
    from adryad.records.arrow_values import counts_nanoseconds, has_part

    fields = outline_of(current.inputs[0]).fields.values()
    kept = [x for x in fields if has_part(x.type, counts_nanoseconds) or has_part(x.type, pa.types.is_map)]
    return current.but(like=pa.schema(kept))
