"""Running a loop: the script plans a round at a time, and each is a job whose output the manager keeps."""

import asyncio
import concurrent.futures
import contextvars
import itertools
import threading
from collections.abc import Callable
from typing import Any

from adryad.client.cluster import Cluster
from adryad.errors import JobFailed, UsageError
from adryad.query.dag import walk
from adryad.query.driver.materializing import hold, materialize
from adryad.query.logical import deferred, positional, stateful
from adryad.query.logical.plan import Node, serials
from adryad.query.optimizer.loop_invariants import Invariants
from adryad.udf.analysis.values import State
from adryad.udf.capture import Captured


async def run_rounds(
    start: Node,
    step: Callable[[Node], Node],
    until: Callable[[Node, Node], object] | None,
    rounds: int | None,
    cluster: Cluster,
) -> tuple[Node, bool]:
    """The last round's records, and whether `until` ended the loop."""
    invariants = Invariants(next(serials))
    before = start
    earlier: dict[State, Captured] = {}
    for number in itertools.count() if rounds is None else range(rounds):
        source = before if number else deferred.persisted(before)
        given = deferred.RoundInput().on(source)
        after = await _on_a_thread(step, given)
        earlier = _refuse_state_across_rounds(after, given, earlier)
        if cluster.settings.optimize:
            after = invariants.rewrite(after)
        if number == 1 and invariants.repeated:
            cluster.say_once(
                f"{invariants.repeated[0]} runs again in each round of the loop, since it may give other "
                "results. To compute its dataset once, `persist()` that"
            )
        before = await hold((await materialize([positional.Coalesce().on(after)], cluster))[0], cluster)
        if until and await _on_a_thread(until, given, before):
            return before, True
    return before, False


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
