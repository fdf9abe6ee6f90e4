"""The operator for a step that is async or has keywords. Its results keep the order of its records."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from adryad.operators.calls.batches import resized
from adryad.operators.calls.guard import Call, Guard
from adryad.operators.calls.one_by_one import one_by_one
from adryad.operators.calls.overlapping import Overlapping
from adryad.operators.calls.policy import DEFAULT_IN_FLIGHT, Policy
from adryad.records.batches import BATCH_RECORDS, Pacer, Records
from adryad.records.tabular import to_table
from adryad.runtime import provenance
from adryad.runtime.event_loop import uses_the_loop
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records

MOST_HELD_BACK = 128  # Results that wait for company.


async def _calls(
    inputs: Inputs, kind: str, size: int | None, provenance_depth: int | None
) -> AsyncIterator[list[Call]]:
    async for batch in resized(inputs.batches(), size) if size else inputs.batches():
        origins = provenance.take(provenance_depth, len(batch))
        if kind == "map_batches":
            yield [Call(batch, origins)] if batch else []
        elif origins:
            yield [Call(record, [origin]) for record, origin in zip(batch, origins, strict=True)]
        else:
            yield list(map(Call, batch))


@holds_records
@uses_the_loop
async def call_step(
    inputs: Inputs,
    *,
    kind: str,
    title: str,
    function: Callable[[Any], Any],
    policy: Policy,
    size: int | None = None,
    format: str = "list",
    like: Any = (),
    demand: int | None = None,
    provenance_depth: int | None = None,
    is_traced_on: bool = False,
) -> AsyncIterator[Records]:
    """With a `demand`, about that many records may be all that is wanted, so calls start few and grow."""
    as_table = partial(to_table, format=format, like=like)
    guard = Guard(kind, title, function, policy, as_table, policy.concurrency or DEFAULT_IN_FLIGHT)
    await guard.pausing.catch_up()
    calls, pacer = _calls(inputs, kind, size, provenance_depth), Pacer()
    done = (
        Overlapping(guard, demand).run(calls) if policy.overlaps_calls else one_by_one(guard, calls, demand)
    )
    most = 1 if demand else MOST_HELD_BACK if policy.overlaps_calls else BATCH_RECORDS
    held: Records = []
    async with aclosing(done):
        async for finished in done:
            for call in finished:
                held += call.results or ()
                if call.dead_lines:
                    guard.set_aside(call)
                if call.origins and is_traced_on:
                    provenance.leave(
                        provenance_depth,
                        [call.origins[0] if len(call.origins) == 1 else None] * len(call.results or ()),
                    )
                # Batches are cut by their records and never by time, so that a re-run writes the same bytes.
                if len(held) >= min(most, pacer.count):
                    pacer.observe(held)
                    guard.has_the_worker(False)
                    yield held
                    guard.has_the_worker(True)
                    held = []
    yield held
