"""The columnar operators as a plan names them. Only a worker that runs one imports DuckDB and Arrow."""

from collections.abc import AsyncIterator
from importlib import import_module
from typing import Any

from adryad.operators.io.file_reading import input_stamps
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records


async def streaming(inputs: Inputs, *, program: str, **arguments: Any) -> AsyncIterator[Any]:
    module, name = program.split(".")
    async for batch in getattr(import_module(f"adryad.operators.columnar.{module}"), name)(
        inputs, **arguments
    ):
        yield batch


@holds_records
async def holding(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    async for batch in streaming(inputs, **arguments):
        yield batch


@holds_records
async def scanning(inputs: Inputs, **arguments: Any) -> AsyncIterator[Any]:
    async for batch in streaming(inputs, **arguments):
        yield batch


scanning.input_stamps = input_stamps  # type: ignore[attr-defined]
