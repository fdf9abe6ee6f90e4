"""`adryad status` and `adryad cancel`: showing a cluster's daemons and jobs, and stopping a job."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import uvloop

from adryad.client import terminal
from adryad.client.remote import reach
from adryad.errors import ClusterError
from adryad.manager.status import MOST_STACKS
from adryad.monitor.units import inert
from adryad.settings import resolve
from adryad.wire.addresses import LOOPBACK, Address
from adryad.wire.messages import (
    AskStack,
    AskStatus,
    Cancel,
    DaemonStatus,
    Garbled,
    JobStatus,
    Message,
    Stack,
    Status,
)

STACK_SECONDS = 3


async def _ask(options: dict[str, Any], question: Message, stacks: list[Stack] | None = None) -> Status:
    manager = Address.parse(resolve(options).manager or LOOPBACK, "--manager")
    connection, *_ = await reach(manager, 0)
    answers: asyncio.Queue[Any] = asyncio.Queue()
    connection.receive = answers.put_nowait
    connection.closed.add_done_callback(answers.put_nowait)
    connection.send(question)
    if not isinstance(found := await answers.get(), Status):
        why = f": {found.why}" if isinstance(found, Garbled) else "; try again"
        raise ClusterError(f"the manager at {manager} did not answer{why}")
    if isinstance(question, AskStack) and stacks is not None:
        running = sum(each.running for each in found.jobs if each.job == question.job)
        with suppress(TimeoutError):
            async with asyncio.timeout(STACK_SECONDS):
                for _ in range(min(MOST_STACKS, running)):
                    stacks += [answer] if isinstance(answer := await answers.get(), Stack) else []
    await connection.close()
    return found


def _job_named(options: dict[str, Any], name: str) -> JobStatus:
    given = name.strip().lower()
    listed = uvloop.run(_ask(options, AskStatus())).jobs
    jobs = [each for each in listed if given and _name(each).startswith(given)]
    if len(jobs) != 1:
        raise ClusterError(
            f"{len(jobs) or 'no'} jobs have a name that starts with {given!r}; `adryad status` lists them"
        )
    return jobs[0]


def _print_stacks(options: dict[str, Any]) -> int:
    job = _job_named(options, options["stack"])
    stacks: list[Stack] = []
    uvloop.run(_ask(options, AskStack(job.job), stacks))
    texts = ["\n".join(map(inert, each.text.splitlines())) for each in stacks]
    waiting = job.waiting_for and f"; it is waiting for {job.waiting_for}"
    print("\n\n".join(texts) or f"None of its vertices is running{waiting}.")
    return 0


def _name(job: JobStatus) -> str:
    return f"{job.job:014x}"


def _print_table(titles: str, rows: Sequence[Sequence[object]], if_empty: str) -> None:
    cells = [titles.split(), *([inert(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    print("\n".join(lines) if rows else if_empty)


def _daemon_row(daemon: DaemonStatus) -> Sequence[object]:
    offer = daemon.offer
    busy, memory = f"{daemon.running}/{offer.workers}", f"{offer.memory / (1 << 30):.1f} GiB"
    return offer.host, offer.place, offer.rack, daemon.state, busy, memory, offer.python


def _job_row(job: JobStatus) -> Sequence[object]:
    client, age, done = (
        job.client.rpartition("#")[0],
        f"{job.seconds:.0f} s",
        f"{job.finished}/{job.vertices}",
    )
    steps = "; ".join(job.steps)[:60] or (job.waiting_for and f"waiting for {job.waiting_for}")
    return _name(job), client, job.state, age, done, job.running, steps


def _as_json(found: Status) -> str:
    jobs = [msgspec.to_builtins(each) | {"job": _name(each)} for each in found.jobs]
    daemons = [
        msgspec.to_builtins(each.offer) | {"state": each.state, "running": each.running}
        for each in found.daemons
    ]
    return msgspec.json.format(msgspec.json.encode({"daemons": daemons, "jobs": jobs}).decode())


def status(options: dict[str, Any]) -> int:
    if options["stack"] is not None:
        return _print_stacks(options)
    found = uvloop.run(_ask(options, AskStatus()))
    if options["json"]:
        print(_as_json(found))
        return 0
    daemons, jobs = list(map(_daemon_row, found.daemons)), list(map(_job_row, found.jobs))
    _print_table("HOST ADDRESS RACK STATE BUSY MEMORY PYTHON", daemons, "No daemon has joined.")
    print()
    _print_table("JOB CLIENT STATE AGE DONE RUNNING STEPS", jobs, "No job is running.")
    return 0


def cancel(options: dict[str, Any]) -> int:
    job = _job_named(options, options["job"])
    uvloop.run(_ask(options, Cancel(job.job)))
    terminal.say(f"cancelled {_name(job)}")
    return 0
