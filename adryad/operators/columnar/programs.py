"""The columnar operators, as a plan names them.

Each imports its implementation when it runs, so that other processes do not load DuckDB and Arrow.
"""

from collections.abc import AsyncIterator
from typing import Any

from adryad.operators.columnar.fragment import Fragment
from adryad.operators.io.file_reading import input_stamps
from adryad.records.batches import is_typed
from adryad.runtime.channels import BatchChannel
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records


@holds_records
def run_sql(inputs: Inputs, *, fragment: Fragment) -> AsyncIterator[Any]:
    from adryad.operators.columnar import engine

    return engine.run_sql(inputs, fragment=fragment)


@holds_records
async def run_sql_on_columns(inputs: Inputs, *, fragment: Fragment) -> AsyncIterator[Any]:
    """Reads `rows_to_columns`: each run of columns goes to SQL, and each run of plain rows to Python.

    The fragment must be one that can take its input in chunks.
    """
    streams = inputs.streams()
    ahead = await anext(streams, None)

    async def run(typed: bool) -> AsyncIterator[Any]:
        nonlocal ahead
        while ahead is not None and is_typed(ahead) == typed:
            yield ahead
            ahead = await anext(streams, None)

    while ahead is not None:
        if is_typed(ahead):
            results = run_sql(Inputs([BatchChannel(run(typed=True))]), fragment=fragment)
        else:
            results = fragment.run_in_python([run(typed=False)])
        async for batch in results:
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
