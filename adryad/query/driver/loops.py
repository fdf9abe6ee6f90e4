"""`ad.iterate`: the script plans a round at a time, and each is a job whose output the manager keeps."""

import asyncio
import concurrent.futures
import contextvars
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adryad.client.cluster import Cluster
from adryad.errors import JobFailed, UsageError
from adryad.introspection import describe, refuse_async
from adryad.query.api.dataset import Dataset, plan_of
from adryad.query.dag import walk
from adryad.query.driver.materializing import hold, materialize
from adryad.query.logical import deferred, positional, stateful
from adryad.query.logical.plan import Node, serials
from adryad.query.optimizer.loop_invariants import Invariants
from adryad.settings import whole_number
from adryad.udf.analysis.values import State
from adryad.udf.capture import Captured
from adryad.udf.remembering import Remembered


@dataclass(frozen=True, eq=False)
class _Loop:
    step: Remembered
    until: Remembered | None
    rounds: int | None

    async def run(self, start: Node, cluster: Cluster) -> Node:
        step, until = self.step.recall(), self.until.recall() if self.until else None
        invariants = Invariants(next(serials))
        before = start
        earlier: dict[State, Captured] = {}
        for number in itertools.count() if self.rounds is None else range(self.rounds):
            given = deferred.RoundInput().on(before if number else deferred.persisted(before))
            plan = await _on_a_thread(step, Dataset(given))
            if not isinstance(plan, Dataset):
                raise UsageError(
                    f"the step {describe(step)} must return a dataset, not {type(plan).__name__}"
                )
            after = plan_of(plan)
            earlier = _refuse_state_across_rounds(after, given, earlier)
            if cluster.settings.optimize:
                after = invariants.rewrite(after)
            if number == 1 and invariants.repeated:
                cluster.say_once(
                    f"{invariants.repeated[0]} runs again in each round of the loop, since it may give other "
                    "results. To compute its dataset once, `persist()` that"
                )
            before = await hold((await materialize([positional.Coalesce().on(after)], cluster))[0], cluster)
            if until is not None and await _on_a_thread(until, Dataset(given), Dataset(before)):
                return before
        if until:
            raise JobFailed(
                f"{describe(until)} did not hold within {self.rounds} rounds; raise `rounds` or loosen it"
            )
        return before


def _refuse_state_across_rounds(
    plan: Node, given: Node, earlier: dict[State, Captured]
) -> dict[State, Captured]:
    """Returns the states that this round's own steps carry."""
    written = walk([plan], lambda each: each.serial <= given.serial)
    functions = [
        each for current in written if current.serial > given.serial for each in current.stateful_functions
    ]
    carried = {state: function for function in functions for state in function.checks.carried}
    for state in carried.keys() & earlier.keys():
        raise UsageError(
            f"{stateful.changes(carried[state])}, and the next round would not see that. Keep it among the "
            "loop's records, as an anti `join` with those already seen does"
        )
    return carried


async def _on_a_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """The user's function may block on actions, which need the loop. It must not hold up Python's exit."""
    outcome: concurrent.futures.Future[tuple[Any, BaseException | None]] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result((function(*arguments), None))
        except BaseException as error:
            outcome.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error:
        raise error if isinstance(error, Exception) else JobFailed(f"the loop was ended by {error!r}")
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
