"""`adryad status` and `adryad cancel`."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec
import uvloop

from adryad.client import terminal
from adryad.client.remote import reach
from adryad.errors import ClusterError
from adryad.settings import resolve
from adryad.wire.addresses import LOOPBACK, Address
from adryad.wire.messages import AskStatus, Cancel, JobStatus, Message, Status


async def _ask(options: dict[str, Any], question: Message) -> Status:
    manager = Address.parse(resolve(options).manager or LOOPBACK, "--manager")
    connection, *_ = await reach(manager, 0)
    answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    connection.receive = answer.set_result
    connection.send(question)
    await asyncio.wait([answer, connection.closed], return_when=asyncio.FIRST_COMPLETED)
    await connection.close()
    if not answer.done():
        raise ClusterError(f"the manager at {manager} did not answer; try again")
    found: Status = answer.result()
    return found


def _name(job: JobStatus) -> str:
    return f"{job.job:014x}"


def _print_table(titles: str, rows: Sequence[Sequence[object]], if_empty: str) -> None:
    # Steps and racks are named by users, whose text must not steer a terminal.
    cells = [titles.split(), *([repr(str(cell))[1:-1] for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    print("\n".join(lines) if rows else if_empty)


def status(options: dict[str, Any]) -> int:
    found = uvloop.run(_ask(options, AskStatus()))
    if options["json"]:
        jobs = [msgspec.to_builtins(each) | {"job": _name(each)} for each in found.jobs]
        daemons = [
            msgspec.to_builtins(each.offer) | {"state": each.state, "running": each.running}
            for each in found.daemons
        ]
        print(msgspec.json.format(msgspec.json.encode({"daemons": daemons, "jobs": jobs}).decode()))
        return 0
    _print_table(
        "HOST ADDRESS RACK STATE BUSY MEMORY PYTHON",
        [
            (
                offer.host,
                offer.place,
                offer.rack,
                each.state,
                f"{each.running}/{offer.workers}",
                f"{offer.memory / (1 << 30):.1f} GiB",
                offer.python,
            )
            for each, offer in ((each, each.offer) for each in found.daemons)
        ],
        "No daemon has joined.",
    )
    print()
    _print_table(
        "JOB CLIENT STATE AGE DONE RUNNING STEPS",
        [
            (
                _name(each),
                each.client.rpartition("#")[0],
                each.state,
                f"{each.seconds:.0f} s",
                f"{each.finished}/{each.vertices}",
                each.running,
                "; ".join(each.steps)[:60],
            )
            for each in found.jobs
        ],
        "No job is running.",
    )
    return 0


def cancel(options: dict[str, Any]) -> int:
    given = options["job"].strip().lower()
    jobs = [
        each
        for each in uvloop.run(_ask(options, AskStatus())).jobs
        if given and _name(each).startswith(given)
    ]
    if len(jobs) != 1:
        raise ClusterError(
            f"{len(jobs) or 'no'} jobs have a name that starts with {given!r}; `adryad status` lists them"
        )
    uvloop.run(_ask(options, Cancel(jobs[0].job)))
    terminal.say(f"cancelled {_name(jobs[0])}")
    return 0
