"""Chooses the operators of a plan that will work on columns, and finds the data types of their batches."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from adryad.expressions.datatypes import DataType, Scalar
from adryad.expressions.sql import Inexact, column_names, in_columns
from adryad.query.dag import walk
from adryad.query.physical import kernels
from adryad.query.physical.plan import OWN, Branch, Concatenation, Held, Operator, Physical, kernel_of
from adryad.query.physical.sql.statements import STATEMENTS, Query, ignores_order


class Choice:
    """`dtypes` has the operators that give columns, and `orderless` those whose order no reader needs."""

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
        kernel = kernel_of(plan)
        if isinstance(plan, Operator) and isinstance(kernel, kernels.ReadPieces):
            return _scanned(plan, kernel)
        if isinstance(plan, Held) and plan.columns:
            return plan.columns
        dtype = self._known(plan.inputs[0]) if plan.inputs else None
        if isinstance(plan, Operator) and type(kernel) in STATEMENTS and plan.readings[0] == OWN:
            query = Query(dtype)
            query.inputs += map(self._known, plan.inputs[1:])
            STATEMENTS[type(kernel)](query, kernel)
            query.finished()
            return query.record.dtype
        if isinstance(plan, Concatenation) and set(map(self._known, plan.inputs)) == {dtype}:
            return dtype
        if isinstance(plan, Branch) and plan.number == 0:
            return dtype
        match kernel:
            case kernels.Relay():
                return dtype
            case kernels.PartitionByHash(key=key) if key.term:
                return dtype
            case kernels.PartitionByRange(order=order) | kernels.SampleKeys(order=order, tee=True) if (
                order.selector.term
            ):
                return dtype
        raise Inexact

    def _drop_what_only_moves(self) -> None:
        """Columns are worth making only on the way to some SQL."""
        for plan in reversed(self.plans):
            if isinstance(plan, Held):
                continue
            if type(kernel_of(plan)) not in STATEMENTS and not any(
                each in self.dtypes for each in self.readers[plan]
            ):
                self.dtypes.pop(plan, None)

    def _ignores_order(self, reader: Physical | None) -> bool:
        kernel = kernel_of(reader)
        if reader not in self.dtypes or isinstance(kernel, kernels.SortPartition | kernels.KeepBest):
            return False
        if isinstance(kernel, kernels.Combine | kernels.FoldPartition):
            return ignores_order(kernel.folds)
        return reader in self.orderless and not isinstance(kernel, kernels.MergeGroups)


def _scanned(plan: Operator, scan: kernels.ReadPieces) -> DataType:
    """The data type of a file reader, going by its largest file."""
    if scan.format.name not in ("read_text", "read_csv", "read_parquet") or not scan.title:
        raise Inexact
    if scan.with_path or scan.dead_letter_queue or scan.provenance_depth is not None:
        raise Inexact
    largest = max((piece.file for pieces in plan.items or () for piece in pieces), key=lambda file: file.size)
    record = in_columns(scan.format.dtype(scan.storage, largest), column_names())
    if not all(isinstance(each.dtype, Scalar) for each in record.parts.values()):
        raise Inexact  # Scans make only flat columns.
    return record.dtype
