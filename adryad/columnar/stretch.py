"""Operators in a row that one query stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adryad.expressions.kinds import Kind


@dataclass(frozen=True)
class Stretch:
    inputs: tuple[Kind, ...]
    output: Kind
    steps: tuple[str, ...]  # Step n is named `step{n}`, and input n `input{n}`. The last is the result.
    # Each with its arguments and its number of inputs: the operator before it, then the stretch's next ones.
    operators: tuple[tuple[Callable[..., Any], Mapping[str, Any], int], ...]
    needs_all: bool  # Otherwise its first input may be taken in chunks.

    def sql(self, inputs: Sequence[str] = ()) -> str:
        named = [f"input{n} AS NOT MATERIALIZED ({text})" for n, text in enumerate(inputs)]
        named += [f"step{n} AS NOT MATERIALIZED ({text})" for n, text in enumerate(self.steps[:-1])]
        return ("WITH " + ",\n     ".join(named) + "\n") * bool(named) + self.steps[-1]
