"""Which operators of a plan work on columns, and the data types of their records."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from adryad.expressions.datatypes import DataType
from adryad.expressions.sql import Inexact, column_names, in_columns
from adryad.operators.interpreted import partitioning, sorting
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.io.file_reading import read_pieces
from adryad.query.dag import walk
from adryad.query.physical.plan import OWN, Branch, Concatenation, Held, Operator, Physical
from adryad.query.physical.sql.statements import STATEMENTS, Query, ignores_order

MOVERS = (partitioning.relay, partitioning.partition_by_hash, sorting.partition_by_range, sorting.sample_keys)


def function_of(plan: Physical) -> object:
    return plan.function if isinstance(plan, Operator) else None


class Choice:
    def __init__(self, roots: Sequence[Physical]) -> None:
        self.plans = list(walk(roots))
        self.readers: defaultdict[Physical, list[Physical | None]] = defaultdict(list)
        self.dtypes: dict[Physical, DataType] = {}
        for root in roots:
            self.readers[root].append(None)
        for plan in self.plans:
            for source in plan.inputs:
                self.readers[source].append(plan)
            with suppress(Inexact):
                self.dtypes[plan] = self._dtype(plan)
        self._drop_what_only_moves()
        self.orderless: set[Physical] = set()
        for plan in reversed(self.plans):
            if all(map(self._ignores_order, self.readers[plan])):
                self.orderless.add(plan)

    def _known(self, plan: Physical) -> DataType:
        if plan not in self.dtypes:
            raise Inexact
        return self.dtypes[plan]

    def _dtype(self, plan: Physical) -> DataType:
        function = function_of(plan)
        if isinstance(plan, Operator) and function is read_pieces:
            return _scanned(plan)
        if isinstance(plan, Held) and plan.columns:
            return plan.columns
        dtype = self._known(plan.inputs[0]) if plan.inputs else None
        if isinstance(plan, Operator) and function in STATEMENTS and plan.readings[0] == OWN:
            query = Query(dtype)
            query.inputs += map(self._known, plan.inputs[1:])
            STATEMENTS[plan.function](query, **plan.arguments)
            query.finished()
            return query.record.dtype
        if isinstance(plan, Concatenation) and set(map(self._known, plan.inputs)) == {dtype}:
            return dtype
        if isinstance(plan, Branch) and plan.number == 0:
            return dtype
        if isinstance(plan, Operator) and function in MOVERS:
            keys = [plan.arguments.get("key"), getattr(plan.arguments.get("order"), "selector", None)]
            if all(each.term for each in keys if each) and plan.arguments.get("tee", True):
                return dtype
        raise Inexact

    def _drop_what_only_moves(self) -> None:
        """Columns are worth making only on the way to some SQL."""
        for plan in reversed(self.plans):
            if isinstance(plan, Held):
                continue
            if function_of(plan) not in STATEMENTS and not any(
                each in self.dtypes for each in self.readers[plan]
            ):
                self.dtypes.pop(plan, None)

    def _ignores_order(self, reader: Physical | None) -> bool:
        function = reader and function_of(reader)
        if reader not in self.dtypes or function in (sorting.sort_partition, sorting.keep_best):
            return False
        if isinstance(reader, Operator) and function in (by_key.combine, by_key.fold_partition):
            return ignores_order(reader.arguments["folds"])
        return reader in self.orderless and function is not by_key.merge


def _scanned(plan: Operator) -> DataType:
    given = plan.arguments
    if given["format"].name not in ("read_text", "read_csv", "read_parquet") or "title" not in given:
        raise Inexact
    if given["with_path"] or given["bin"] or given["trail"] is not None:
        raise Inexact
    largest = max((piece.file for pieces in plan.items or () for piece in pieces), key=lambda file: file.size)
    return in_columns(given["format"].dtype(given["storage"], largest), column_names()).dtype
