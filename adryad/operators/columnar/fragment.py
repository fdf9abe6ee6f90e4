"""A fragment: a chain of operators, as one SQL query and as the Python operators that it replaces."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adryad.expressions.datatypes import DataType
from adryad.operators.aggregators.gathering import Gathering
from adryad.runtime.channels import BatchChannel
from adryad.runtime.inputs import Inputs


@dataclass(frozen=True)
class Fragment:
    inputs: tuple[DataType, ...]
    output: DataType
    steps: tuple[str, ...]  # Step n is named `step{n}`, and input n `input{n}`. The last is the result.
    # Each with its arguments and its number of inputs: the operator before it, then the fragment's next ones.
    operators: tuple[tuple[Callable[..., Any], Mapping[str, Any], int], ...]
    needs_all: bool = False  # Otherwise its first input may be taken in chunks.
    chunk_bytes: int = sys.maxsize  # The most of that input for one query, however much memory there is.

    @property
    def gathers_values(self) -> bool:
        """Whether its results are partial lists or sets, which are many times larger as Python's objects."""
        folds = [fold for _, arguments, _ in self.operators for fold in arguments.get("folds", ())]
        return not self.needs_all and any(isinstance(fold, Gathering) for fold in folds)

    def sql(self, inputs: Sequence[str] = ()) -> str:
        named = [f"input{n} AS NOT MATERIALIZED ({text})" for n, text in enumerate(inputs)]
        named += [f"step{n} AS NOT MATERIALIZED ({text})" for n, text in enumerate(self.steps[:-1])]
        return ("WITH " + ",\n     ".join(named) + "\n") * bool(named) + self.steps[-1]

    def run_in_python(self, inputs: Sequence[AsyncIterator[Any]]) -> AsyncIterator[Any]:
        """Takes and gives plain records."""
        batches, *others = inputs
        for function, arguments, count in self.operators:
            sides, others = [batches, *others[: count - 1]], others[count - 1 :]
            batches = function(Inputs(*[[BatchChannel(side)] for side in sides]), **arguments)
        return batches
