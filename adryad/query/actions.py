"""Actions that have not run yet, and running one or several of them."""

import os
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, overload

from adryad.client.choice import current_cluster
from adryad.client.cluster import Cluster
from adryad.errors import UsageError
from adryad.query import execution
from adryad.query.plan import Node, walk
from adryad.records.batches import Records
from adryad.storage.places import is_url, without_secrets

# Called for each run, with a stack that unwinds after it. Gives the plan, and what makes the result.
type Preparation[A] = Callable[[ExitStack], tuple[Node, Callable[[Records], A]]]


class Action[T]:
    """What `ds.later.<action>(...)` returns. Await it, or give it to `ad.run` or `ad.together`.

    It holds a plan and no result, so it runs afresh each time.

    >>> counting = ad.range(3).later.count()
    >>> ad.run(counting)
    (3,)
    """

    def __init__(self, prepare: Preparation[T], target: str | None = None, table: str | None = None) -> None:
        self.prepare = prepare
        self.target = target  # The folder that it writes.
        self.table = table  # Or the database's table; then what makes its result is async.

    def __bool__(self) -> bool:
        raise UsageError("this action has not run; await it, or call it without `.later`")

    def __await__(self) -> Generator[Any, None, T]:
        (result,) = yield from together(self).__await__()
        return result


def action[A](plan: Node, finish: Callable[[Records], A]) -> Action[A]:
    return Action(lambda _: (plan, finish))


def _is_reloading_script() -> bool:
    places = (
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)
    )
    return ("__mp_main__", "<module>") in places


def _checked(actions: Sequence[Any]) -> Sequence[Action[Any]]:
    for each in actions:
        if not isinstance(each, Action):
            raise UsageError(f"expected an action such as `ds.later.count()`, not {type(each).__name__}")
    if any(each.target or each.table for each in actions) and _is_reloading_script():
        raise UsageError(
            "`multiprocessing` imports the script in each process that it starts, so the script would write "
            'its output again. Move this under `if __name__ == "__main__":`'
        )
    given = [each.target for each in actions if each.target]
    targets = sorted(
        (without_secrets(path) if is_url(path) else os.path.realpath(path)) + "/" for path in given
    )
    for outer, inner in pairwise(targets):
        if inner.startswith(outer):
            raise UsageError(f"two actions would write in {outer}; give each a folder of its own")
    for table, other in pairwise(sorted(each.table for each in actions if each.table)):
        if table == other:
            raise UsageError(f"two actions would write the table {table}; `concat` their datasets instead")
    return actions


def _keep_quarantines_out(plans: Sequence[Node], targets: Sequence[str]) -> None:
    for arguments in [each.arguments for each in walk(plans)] if targets else ():
        bin: Any = arguments.get("bin") or getattr(arguments.get("policy"), "bin", None)
        for target in targets if bin else ():
            if f"{os.path.realpath(bin.path)}/".startswith(f"{os.path.realpath(target)}/"):
                raise UsageError(
                    f"{bin.path} is inside the job's output, which appears whole; choose a file beside it"
                )


async def _run(actions: Sequence[Action[Any]], cluster: Cluster) -> tuple[Any, ...]:
    if not actions:
        return ()
    with ExitStack() as stack:
        prepared = [each.prepare(stack) for each in actions]
        plans = [plan for plan, _ in prepared]
        _keep_quarantines_out(plans, [each.target for each in actions if each.target])
        found = await execution.collect(plans, cluster)
        results = {}
        # Writers commit last, so that an action that fails here leaves no output. A database is likelier
        # to refuse than a folder, so tables go first.
        turns = [(each.target is not None, each.table is not None) for each in actions]
        for place in sorted(range(len(actions)), key=turns.__getitem__):
            result = prepared[place][1](found[place])
            results[place] = await result if actions[place].table else result
        return tuple(results[place] for place in range(len(actions)))


@overload
def run[A](a: Action[A], /) -> tuple[A]: ...
@overload
def run[A, B](a: Action[A], b: Action[B], /) -> tuple[A, B]: ...
@overload
def run[A, B, C](a: Action[A], b: Action[B], c: Action[C], /) -> tuple[A, B, C]: ...
@overload
def run(*actions: Action[Any]) -> tuple[Any, ...]: ...
def run(*actions: Action[Any]) -> tuple[Any, ...]:
    """Run several actions as one job that does their common work once, and return their results.

    The script holds all the results at once.

    >>> squares = ad.range(4).map(lambda n: n * n)
    >>> ad.run(squares.later.sum(), squares.later.write_text("squares"))
    (14, None)
    """
    checked, cluster = _checked(actions), current_cluster()
    return cluster.wait(_run(checked, cluster))


@overload
async def together[A](a: Action[A], /) -> tuple[A]: ...
@overload
async def together[A, B](a: Action[A], b: Action[B], /) -> tuple[A, B]: ...
@overload
async def together[A, B, C](a: Action[A], b: Action[B], c: Action[C], /) -> tuple[A, B, C]: ...
@overload
async def together(*actions: Action[Any]) -> tuple[Any, ...]: ...
async def together(*actions: Action[Any]) -> tuple[Any, ...]:
    """The async form of `ad.run`. Cancelling the await cancels the job. The script holds all the results.

    >>> import asyncio
    >>> sizes = ad.from_iterable([3, 1, 2])
    >>> asyncio.run(ad.together(sizes.later.min(), sizes.later.max()))
    (1, 3)
    """
    checked, cluster = _checked(actions), current_cluster()
    return await cluster.call(_run(checked, cluster))
