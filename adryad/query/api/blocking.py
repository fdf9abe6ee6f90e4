"""The base of `Dataset` that runs jobs: its actions in their blocking form, iteration, and `explain`."""

from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import TypeVar

from adryad.client.choice import chosen_cluster, current_cluster
from adryad.graph.language import Graph
from adryad.query.api import explaining, iteration
from adryad.query.api.later import Actions, Later
from adryad.query.driver import execution, materializing
from adryad.settings import in_force

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


class Blocking(Actions[T]):
    @property
    def later(self) -> Later[T]:
        """The same actions, not yet run: await one, or give several to `ad.run` or `ad.together`.

        Each holds what its blocking form does, once it runs.

        >>> import asyncio
        >>> async def main():
        ...     return await ad.range(10).later.count()
        >>> asyncio.run(main())
        10
        """
        return Later(self._plan)

    def __iter__(self) -> Iterator[T]:
        """The records in order, a batch in memory at a time. Leaving the loop cancels the job."""
        return chain.from_iterable(iteration.batches(self._plan))

    def __aiter__(self) -> AsyncIterator[T]:
        return iteration.records(self._plan)

    def explain(self) -> str:
        """The plan as written and as it will run, with the reason for each shuffle.

        Nothing is computed, so it holds no records.

        >>> print(ad.range(9).count_by().explain())
        As written:
          #1 range(0, 9)
          #2 count_by() <- #1
        As it will run:
        ...
        Stages:
        ...
        """
        return explaining.explain(
            self._plan, materializing.already_held(self._plan, chosen_cluster()), in_force()
        )

    def to_graph(self) -> Graph:
        """The graph that computes this dataset, with an output for each partition. It holds only the plan.

        Its files are listed now, and any persisted datasets and loops that it reads are computed now.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([n async for n in inputs])
        >>> ad.from_graph(ad.range(100).to_graph() >> total).collect()
        [4950]
        """
        cluster = current_cluster()
        return cluster.wait(execution.graph_of(self._plan, cluster))
