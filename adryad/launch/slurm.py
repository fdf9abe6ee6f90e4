"""Daemons as Slurm jobs, each replaced before its time runs out."""

import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adryad.client.choice import Block
from adryad.errors import ClusterError, UsageError
from adryad.launch.link import Launcher, block
from adryad.settings import parse_size, state_folder, whole_number
from adryad.vertex import process
from adryad.wire.security import TOKEN_VARIABLE

DRAIN_SECONDS = 120  # Or a quarter of the time limit, if that is less.
SIGNAL_SLACK_SECONDS = 60  # Slurm may signal this much early.
COMMAND_SECONDS = 120
_ALIVE = {"PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUED", "COMPLETING"}
_WORTH_REPLACING = {"COMPLETED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "GONE"}
_HOPELESS = re.compile(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid\w+|\w+PerJob\w*")


def on_slurm(
    daemons: int = 1,
    *,
    cores: int | None = None,
    memory: int | str | None = None,
    time: int | str | None = None,
    partition: str | None = None,
    sbatch: Sequence[str] | str = (),
    **options: Any,
) -> Block:
    """Run the actions in a `with` or `async with` block on daemons that Slurm runs, and then cancel them.

    Each daemon is a job with these `cores`, `memory` and `time` (minutes, or as Slurm writes it), and any
    more `sbatch` options. The block starts once the first has joined. The other keywords are `ad.connect`'s,
    and `listen`: without `manager`, one runs on this machine, and holds the jobs' plans in memory.

    >>> with ad.on_slurm(8, cores=16, memory="64GiB", time=120, sbatch="--account=lab"):
    ...     ad.read_text("/data/logs").count()
    """
    given = {
        "cpus-per-task": cores if cores is None else whole_number(cores, "`cores`"),
        "mem": memory if memory is None else f"{math.ceil(parse_size(memory, '`memory`') / 2**20)}M",
        "time": time,
        "partition": partition,
    }
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    words += shlex.split(sbatch) if isinstance(sbatch, str) else sbatch
    if time is not None and _seconds(str(time)) is None:
        raise UsageError(f"`time` must be minutes, or such as 2:30:00 or 1-12, not {time!r}")
    drain = min(DRAIN_SECONDS, (_seconds(str(time)) or math.inf) / 4)
    count = whole_number(daemons, "the number of daemons")
    return block(lambda: _Slurm(count, words, int(drain)), options)


def _seconds(time: str) -> int | None:
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        return None
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _run(*command: str, **options: Any) -> str:
    try:
        # In a session of its own, Ctrl-C cannot come between a job's submission and its number.
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            start_new_session=True,
            **options,
        )
    except FileNotFoundError:
        raise ClusterError(f"there is no `{command[0]}` here; run this where you submit Slurm jobs") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(
            f"`{command[0]}` did not answer in {COMMAND_SECONDS} seconds; check `sinfo`"
        ) from None
    if done.returncode:
        raise ClusterError(f"Slurm refused:\n{done.stderr.strip()}")
    return str(done.stdout)


class _Slurm(Launcher):
    def __init__(self, count: int, options: list[str], drain: int) -> None:
        self._count, self._options, self._drain = count, options, drain
        self._name = f"adryad-{os.urandom(4).hex()}"
        self._logs: Path | None = None
        self._serving: list[str] = []  # The jobs that have no successor yet.
        self._last_failure = ""
        self._first_seen: dict[str, int] = {}  # The seconds that each running job had left then.

    def own_host(self) -> str:
        return "0.0.0.0"  # A login node's name may stand for another address on the compute nodes.

    def start(self, words: list[str], token: str) -> None:
        self._script = f"#!/bin/sh\nexec {shlex.join(process.command(words))}\n"
        # The script's own options are not the daemons', which size themselves from their allocations.
        kept = {
            k: v
            for k, v in os.environ.items()
            if not re.match(r"ADRYAD_(?!SCRATCH|DATA)|SLURM_(MEM|CPUS)", k)
        }
        self._variables = kept | {TOKEN_VARIABLE: token}
        os.makedirs(state_folder(), 0o700, exist_ok=True)
        self._logs = Path(tempfile.mkdtemp(prefix="slurm-", dir=state_folder()))
        for _ in range(self._count):
            self._submit()

    def _submit(self) -> None:
        assert self._logs
        usual = ["--nodes=1", "--ntasks=1", "--no-requeue", f"--signal=B:TERM@{self._drain}"]
        logs = str(self._logs).replace("%", "%%")
        fixed = ["--parsable", "--export=ALL", f"--job-name={self._name}", f"--output={logs}/%j"]
        said = _run("sbatch", *usual, *self._options, *fixed, input=self._script, env=self._variables)
        self._serving.append(said.split()[-1].partition(";")[0])

    def look(self) -> str:
        listing = _run("squeue", "--noheader", "--states=all", f"--name={self._name}", "--format=%i %T %L %r")
        known = {line.split()[0]: line.split(None, 3)[1:] for line in listing.splitlines()}
        waiting = ""
        for job in list(self._serving):
            state, left, why = known.get(job, ("GONE", "", ""))
            seconds = _seconds(left) if state == "RUNNING" else None
            if state in _WORTH_REPLACING or (seconds is not None and seconds < self._handover(job, seconds)):
                self._submit()
            elif state not in _ALIVE or (state == "PENDING" and _HOPELESS.fullmatch(why)):
                self._last_failure = f"Slurm's job {job} is {state} ({why}){self._last_words(job)}"
            else:
                waiting = (
                    f"Slurm's job {job} is waiting ({why})"
                    if state == "PENDING" and why != "None"
                    else waiting
                )
                continue
            self._serving.remove(job)
        if not self._serving:
            raise ClusterError(f"no daemon is left to run: {self._last_failure}")
        return waiting

    def _handover(self, job: str, left: int) -> float:
        """With so many seconds left, a successor is queued, to take the daemon's files as it drains."""
        return min(2 * self._drain + SIGNAL_SLACK_SECONDS, self._first_seen.setdefault(job, left) / 2)

    def _last_words(self, job: str) -> str:
        with suppress(OSError):
            return "\n" + "\n".join(
                Path(self._logs or "", job).read_text(errors="replace").splitlines()[-12:]
            )
        return f". It wrote no log; the compute nodes must be able to write in {state_folder()}"

    def stop(self) -> None:
        if self._logs:
            with suppress(ClusterError):  # The daemons then end by themselves, for want of a manager.
                _run("scancel", "--batch", "--signal=INT", "--state=RUNNING", f"--name={self._name}")
            with suppress(ClusterError):
                _run("scancel", f"--name={self._name}")
            shutil.rmtree(self._logs, ignore_errors=True)
