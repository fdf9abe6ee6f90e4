"""The columnar operators, as a plan names them.

Each imports its implementation when it runs, so that other processes do not load DuckDB and Arrow.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from adryad.expressions.datatypes import DataType
from adryad.operators.aggregators.base import Folds
from adryad.operators.columnar.fragment import Fragment
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.io.file_reading import input_stamps
from adryad.records.batches import is_typed
from adryad.runtime.channels import BatchChannel
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.udf.selectors import Selector


@holds_records
def run_sql(inputs: Inputs, *, fragment: Fragment) -> AsyncIterator[Any]:
    from adryad.operators.columnar import engine

    return engine.run_sql(inputs, fragment=fragment)


@holds_records
async def combine(
    inputs: Inputs, *, key: Selector, folds: Folds, fragments: Mapping[DataType, Sequence[Fragment]]
) -> AsyncIterator[Any]:
    """Partial aggregation after `rows_to_columns`: SQL for each run of columns, Python for each of rows.

    Columns pass through the `fragments` for their type, one after another.
    """
    streams = inputs.streams()
    ahead = await anext(streams, None)

    def columns_ahead() -> DataType:
        return ahead[0].dtype if is_typed(ahead) else None

    async def run_of(dtype: DataType) -> AsyncIterator[Any]:
        nonlocal ahead
        while ahead is not None and columns_ahead() == dtype:
            yield ahead
            ahead = await anext(streams, None)

    while ahead is not None:
        batches = run_of(dtype := columns_ahead())
        if dtype:
            for fragment in fragments[dtype]:
                batches = run_sql(Inputs([BatchChannel(batches)]), fragment=fragment)
        else:
            batches = by_key.combine(Inputs([BatchChannel(batches)]), key=key, folds=folds, eager=True)
        async for batch in batches:
            yield batch


@holds_records
def scan_and_run(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    from adryad.operators.columnar import engine

    return engine.scan_and_run(inputs, **arguments)


scan_and_run.input_stamps = input_stamps  # type: ignore[attr-defined]


def partition_by_hash(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    from adryad.operators.columnar import partitioning

    return partitioning.partition_by_hash(inputs, **arguments)


def partition_by_range(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    from adryad.operators.columnar import partitioning

    return partitioning.partition_by_range(inputs, **arguments)


def sample_keys(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    from adryad.operators.columnar import partitioning

    return partitioning.sample_keys(inputs, **arguments)
