"""`ad.iterate`: a loop over datasets."""

from collections.abc import Callable
from typing import NamedTuple

from adryad.client.cluster import Cluster
from adryad.errors import JobFailed, UsageError
from adryad.introspection import describe, refuse_async
from adryad.query.api.dataset import Dataset, plan_of
from adryad.query.driver.loops import run_rounds
from adryad.query.logical import deferred
from adryad.query.logical.plan import Node
from adryad.settings import whole_number
from adryad.udf.remembering import Remembered


class _Loop(NamedTuple):
    """The user's functions, which take datasets, for the driver, which has plans."""

    step: Remembered
    until: Remembered | None
    rounds: int | None

    async def run(self, start: Node, cluster: Cluster) -> Node:
        step, until = self.step.recall(), self.until.recall() if self.until else None

        def plan_round(given: Node) -> Node:
            if not isinstance(after := step(Dataset(given)), Dataset):
                raise UsageError(
                    f"the step {describe(step)} must return a dataset, not {type(after).__name__}"
                )
            return plan_of(after)

        test = None if until is None else lambda before, after: until(Dataset(before), Dataset(after))
        result, has_held = await run_rounds(start, plan_round, test, self.rounds, cluster)
        if until is not None and not has_held:
            raise JobFailed(
                f"{describe(until)} did not hold within {self.rounds} rounds; raise `rounds` or loosen it"
            )
        return result


def iterate[T](
    start: Dataset[T],
    step: Callable[[Dataset[T]], Dataset[T]],
    rounds: int | None = None,
    until: Callable[[Dataset[T], Dataset[T]], object] | None = None,
) -> Dataset[T]:
    """Apply `step` to `start`, then to its result, `rounds` times or until `until(before, after)` holds.

    Both functions run in the script, once a round, and may run actions. Reaching `rounds` before `until`
    holds is an error. Scratch holds two rounds' records, and whatever the loop does not change: that is
    computed once if its functions surely give the same results each time, or if it is persisted.

    >>> ad.iterate(ad.range(3), lambda numbers: numbers.map(lambda n: n * 2), rounds=3).collect()
    [0, 8, 16]
    """
    if rounds is None and until is None:
        raise UsageError("`iterate` needs `rounds=`, `until=` or both")
    for function in (step,) if until is None else (step, until):
        if not callable(function):
            raise UsageError(
                f"`iterate` takes functions as `step` and `until`, not {type(function).__name__}"
            )
        refuse_async(function)
    rounds = None if rounds is None else whole_number(rounds, "`rounds`", 0)
    loop = _Loop(Remembered(step), None if until is None else Remembered(until), rounds)
    return Dataset(deferred.Iterate(loop=loop).on(plan_of(start)))
