"""The Slurm launcher: daemons as Slurm jobs, each replaced before its time runs out."""

import math
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from adryad.client.choice import Block
from adryad.errors import ClusterError, UsageError
from adryad.launch import status_file
from adryad.launch.link import Launcher, block, log_tail
from adryad.runtime import process
from adryad.settings import parse_size, state_folder, whole_number
from adryad.wire.security import TOKEN_VARIABLE

# So long before a job's limit, a successor is queued. The daemon drains once that has joined, or at last
# without it. Slurm's own `--signal` would not do: it comes up to a minute early, with nobody to take over.
SUCCESSOR_SECONDS = 600  # Or half of the limit, if that is less.
DRAIN_SECONDS = 120  # Or a quarter of it.
COMMAND_SECONDS = 120
_WORTH_REPLACING = {"COMPLETED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "GONE"}
_ENDED = _WORTH_REPLACING | {"CANCELLED", "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE", "REVOKED"}
_HOPELESS = re.compile(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid\w+|\w+PerJob\w*")
# Options of sbatch that would be overridden, or would make jobs that cannot be followed.
_RESERVED = re.compile(
    r"--(job-name|output|error|export|export-file|array|wrap|wait|test-only|clusters?)(?==|$)|-[JoeaWMQ]"
)
# The script's own options are not the daemons', and a user's filters would hide the jobs.
_NOT_PASSED_ON = re.compile(
    r"ADRYAD_(?!SCRATCH|DATA)|SLURM_(MEM|CPUS)|SQUEUE_|SCANCEL_|SBATCH_(ARRAY_INX|WAIT$|ERROR)"
)
# It acts once the script has let go of it, or has died. SIGINT spares the daemons a useless drain.
_JANITOR = """
read _
scancel --batch --signal=INT --state=RUNNING --name="$0"
scancel --name="$0" && for _ in 1 2 3 4 5 6 7 8 9 10; do
    [ -n "$(squeue --all --noheader --name="$0")" ] || break
    sleep 0.3
done
rm -rf -- "$1"
"""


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
    `give_up` and `listen`: without `manager`, one runs on this machine, for as long as the block.
    A daemon's workers hold records in 60% of its `memory`, and spill the rest.

    >>> with ad.on_slurm(8, cores=16, memory="64GiB", time=120, sbatch="--account=lab"):
    ...     ad.range(10).sum()
    45
    """
    given = {
        "cpus-per-task": cores if cores is None else whole_number(cores, "`cores`"),
        "mem": memory if memory is None else f"{math.ceil(parse_size(memory, '`memory`') / 2**20)}M",
        "time": time,
        "partition": partition,
    }
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    words += _more_options(sbatch)
    count = whole_number(daemons, "the number of daemons")
    return block(lambda: _Slurm(count, words), options)


def _more_options(sbatch: Sequence[str] | str) -> list[str]:
    try:
        words = shlex.split(sbatch) if isinstance(sbatch, str) else list(map(str, sbatch))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"`sbatch` must be options such as '--account=lab', not {sbatch!r}: {error}"
        ) from None
    for before, word in pairwise(["", *words]):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            raise UsageError(f"`sbatch` takes only options, such as '--account=lab', not {word!r}")
        if reserved := _RESERVED.match(word):
            raise UsageError(f"leave {reserved[0]} out of `sbatch`: adryad needs its own setting of that")
    return words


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


@dataclass
class _Job:
    number: str
    state: str = "GONE"
    start: str = ""  # Seconds since the epoch, or a word for none.
    end: str = ""
    why: str = "None"

    def ends_within(self, seconds: float, share: float) -> bool:
        if not (self.state == "RUNNING" and self.start.isdecimal() and self.end.isdecimal()):
            return False
        return int(self.end) - time.time() < min(seconds, share * (int(self.end) - int(self.start)))


def _wants_successor(job: _Job, status: status_file.Status) -> bool:
    if job.state != "RUNNING":
        return job.state in _WORTH_REPLACING
    return status.draining or job.ends_within(SUCCESSOR_SECONDS, 1 / 2)


def _why_ended(job: _Job, said: str) -> str:
    if job.state == "PENDING":
        return f"never going to start ({job.why}); compare what it asks for with `sinfo --long`"
    if not said and job.state == "FAILED":
        said = f"It wrote no log; the compute nodes must be able to write in {state_folder()}"
    return f"{job.state} ({job.why})".removesuffix(" (None)") + (said and f"\n{said}")


class _Slurm(Launcher):
    def __init__(self, count: int, options: list[str]) -> None:
        self._count, self._options = count, options
        self._name = f"adryad-{os.urandom(4).hex()}"
        self._janitor: subprocess.Popen[bytes] | None = None
        self._serving: list[str] = []  # The jobs that have no successor yet.
        self._successors: dict[str, str] = {}  # Of the jobs that have yet to be told to drain.
        self._last_failure = ""

    def own_host(self) -> str:
        return "0.0.0.0"  # A login node's name may stand for another address on the compute nodes.

    def start(self, words: list[str], token: str) -> None:
        self._variables = {k: v for k, v in os.environ.items() if not _NOT_PASSED_ON.match(k)}
        self._token = token
        try:
            os.makedirs(state_folder(), 0o700, exist_ok=True)
            self._logs = Path(tempfile.mkdtemp(prefix="slurm-", dir=state_folder()))
        except OSError as error:
            raise ClusterError(
                f"cannot keep the daemons' logs in {state_folder()}: {error.strerror}. Set XDG_STATE_HOME to "
                "a folder that the compute nodes share"
            ) from None
        self._script = (
            f'#!/bin/sh\nexport ADRYAD_STATUS_FILE={shlex.quote(str(self._logs))}/"$SLURM_JOB_ID".json\n'
            f"exec {shlex.join(process.command(words))}\n"
        )
        theirs, self._lifeline = process.lifeline()
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, self._name, self._logs],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=self._variables,
            start_new_session=True,
        )
        os.close(theirs)
        for _ in range(self._count):
            if not self.is_stopping:
                self._submit()

    def _submit(self) -> str:
        usual = ["--nodes=1", "--ntasks=1", "--no-requeue"]
        folder = str(self._logs).replace("%", "%%")
        fixed = ["--parsable", "--export=ALL", f"--job-name={self._name}", f"--output={folder}/%j"]
        said = _run(
            # Twice: an abbreviation would override the first, and a stray word would hide the second.
            *("sbatch", *usual, *fixed, *self._options, *fixed),
            input=self._script,
            env=self._variables | {TOKEN_VARIABLE: self._token},
            pass_fds=[self._lifeline],  # The janitor must not act while a job is on its way.
        )
        if not (found := re.search(r"^(\d+)(;.*)?$", said, re.MULTILINE)):
            raise ClusterError(
                f"`sbatch` named no job; check the options given to it. It said:\n{said[:500]}"
            )
        self._serving.append(found[1])
        return found[1]

    def look(self) -> str:
        try:
            jobs = self._listing()
        except ClusterError as error:  # A busy Slurm often times out, and its jobs keep their places.
            return f"cannot list the daemons' jobs, and will ask again. {error}"
        self._drain_those_due(jobs)
        waiting, failures = "", []
        for job in [jobs.get(number) or _Job(number) for number in self._serving]:
            status = self._status(job.number) if job.state != "PENDING" else status_file.Status()
            title = f"Slurm's job {job.number} is"
            if self.has_worked and _wants_successor(job, status):
                self._successors[job.number] = self._submit()
                self._serving.remove(job.number)
            elif job.state in _ENDED or (job.state == "PENDING" and _HOPELESS.fullmatch(job.why)):
                failures.append(f"{title} {_why_ended(job, self._log_tail(job.number))}")
                self._serving.remove(job.number)
            elif job.state == "PENDING" and job.why != "None":
                waiting = f"{title} waiting ({job.why})"
            elif status.waiting:
                waiting = f"{title} {status.waiting}"
        if failures:
            self._last_failure = failures[-1]
        if not self._serving:
            raise ClusterError(f"no daemon is left to run: {self._last_failure}")
        if failures:
            self.say(f"going on with {len(self._serving)} daemon(s): {self._last_failure}")
        return waiting

    def _listing(self) -> dict[str, _Job]:
        which = "--all", "--states=all", f"--name={self._name}"
        variables = self._variables | {"SLURM_TIME_FORMAT": "%s"}
        listing = _run("squeue", *which, "--noheader", "--format=%i %T %S %e %r", env=variables)
        jobs = [_Job(*line.split(None, 4)) for line in listing.splitlines() if line.strip()]
        return {job.number: job for job in jobs}

    def _drain_those_due(self, jobs: dict[str, _Job]) -> None:
        for number, successor in list(self._successors.items()):
            job = jobs.get(number) or _Job(number)
            if job.state in _ENDED or self._status(number).draining:  # A second signal would end it.
                del self._successors[number]
            elif self._status(successor).joined or job.ends_within(DRAIN_SECONDS, 1 / 4):
                with suppress(ClusterError):  # The next look tries again.
                    _run("scancel", "--batch", "--signal=TERM", number, env=self._variables)
                    del self._successors[number]

    def _status(self, job: str) -> status_file.Status:
        return status_file.read(self._logs / f"{job}.json")

    def _log_tail(self, job: str) -> str:
        with suppress(OSError), open(self._logs / job, "rb") as log:
            return log_tail(log)
        return ""

    def stop(self) -> None:
        if self._janitor:
            process.cut(self._lifeline)
            self._janitor.wait()
