"""Daemons as Slurm jobs, each replaced before its time runs out."""

import math
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adryad.client.choice import Block
from adryad.errors import ClusterError, UsageError
from adryad.launch import logs
from adryad.launch.link import Launcher, block
from adryad.settings import parse_size, state_folder, whole_number
from adryad.vertex import process
from adryad.wire.security import TOKEN_VARIABLE

DRAIN_SECONDS = 120  # Or a quarter of the time limit, if that is less.
SIGNAL_SLACK_SECONDS = 60  # Slurm may signal this much early.
COMMAND_SECONDS = 120
_WORTH_REPLACING = {"COMPLETED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "GONE"}
_ENDED = _WORTH_REPLACING | {"CANCELLED", "FAILED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE", "REVOKED"}
_HOPELESS = re.compile(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid\w+|\w+PerJob\w*")
# Options of sbatch that would be overridden, or would make jobs that cannot be followed.
_RESERVED = re.compile(
    r"--(job-name|output|error|export|export-file|signal|array|wrap|wait|test-only|clusters?)(?==|$)|-[JoeaWM]"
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
    words += _more_options(sbatch)
    if time is not None and _seconds(str(time)) is None:
        raise UsageError(f"`time` must be minutes, or such as 2:30:00 or 1-12, not {time!r}")
    drain = min(DRAIN_SECONDS, (_seconds(str(time)) or math.inf) / 4)
    count = whole_number(daemons, "the number of daemons")
    return block(lambda: _Slurm(count, words, int(drain)), options)


def _more_options(sbatch: Sequence[str] | str) -> list[str]:
    try:
        words = shlex.split(sbatch) if isinstance(sbatch, str) else list(map(str, sbatch))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"`sbatch` must be options such as '--account=lab', not {sbatch!r}: {error}"
        ) from None
    for word in words:
        if re.match(r"--time(=|$)|-t", word):
            raise UsageError(f"give the limit as `time`, and not as {word}, so that daemons drain before it")
        if reserved := _RESERVED.match(word):
            raise UsageError(f"leave {reserved[0]} out of `sbatch`: adryad needs its own setting of that")
    return words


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
        self._janitor: subprocess.Popen[bytes] | None = None
        self._serving: list[str] = []  # The jobs that have no successor yet.
        self._last_failure = ""
        self._first_seen: dict[str, int] = {}  # The seconds that each running job had left then.

    def own_host(self) -> str:
        return "0.0.0.0"  # A login node's name may stand for another address on the compute nodes.

    def start(self, words: list[str], token: str) -> None:
        self._script = f"#!/bin/sh\nexec {shlex.join(process.command(words))}\n"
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

    def _submit(self) -> None:
        usual = ["--nodes=1", "--ntasks=1", "--no-requeue", f"--signal=B:TERM@{self._drain}"]
        folder = str(self._logs).replace("%", "%%")
        fixed = ["--parsable", "--export=ALL", f"--job-name={self._name}", f"--output={folder}/%j"]
        said = _run(
            *("sbatch", *usual, *self._options, *fixed),
            input=self._script,
            env=self._variables | {TOKEN_VARIABLE: self._token},
            pass_fds=[self._lifeline],  # The janitor must not act while a job is on its way.
        )
        self._serving.append(said.split()[-1].partition(";")[0])

    def look(self) -> str:
        which = "--all", "--states=all", f"--name={self._name}"
        listing = _run("squeue", *which, "--noheader", "--format=%i %T %L %r", env=self._variables)
        known = {line.split()[0]: line.split(None, 3)[1:] for line in listing.splitlines()}
        waiting, failures = "", []
        for job in list(self._serving):
            state, left, why = known.get(job, ("GONE", "", "None"))
            said = self._said(job) if state != "PENDING" else ""
            if self.has_worked and self._wants_successor(job, state, _seconds(left), said):
                self._submit()
                self._serving.remove(job)
            elif state in _ENDED or (state == "PENDING" and _HOPELESS.fullmatch(why)):
                if not said and state == "FAILED":
                    said = f"It wrote no log; the compute nodes must be able to write in {state_folder()}"
                failures.append(
                    f"Slurm's job {job} is {state} ({why})\n{said}".replace(" (None)", "").strip()
                )
                self._serving.remove(job)
            elif state == "PENDING" and why != "None":
                waiting = f"Slurm's job {job} is waiting ({why})"
            elif apart := logs.why_apart(said):
                waiting = f"Slurm's job {job} is {apart}"
        if failures:
            self._last_failure = failures[-1]
        if not self._serving:
            raise ClusterError(f"no daemon is left to run: {self._last_failure}")
        if failures:
            self.say(f"going on with {len(self._serving)} daemon(s): {self._last_failure}")
        return waiting

    def _wants_successor(self, job: str, state: str, left: int | None, said: str) -> bool:
        if state != "RUNNING":
            return state in _WORTH_REPLACING
        return logs.DRAINING in said or (left is not None and left < self._handover(job, left))

    def _handover(self, job: str, left: int) -> float:
        """With so many seconds left, a successor is queued, to take the daemon's files as it drains."""
        return min(2 * self._drain + SIGNAL_SLACK_SECONDS, self._first_seen.setdefault(job, left) / 2)

    def _said(self, job: str) -> str:
        with suppress(OSError), open(self._logs / job, "rb") as log:
            return logs.tail(log)
        return ""

    def stop(self) -> None:
        if self._janitor:
            process.cut(self._lifeline)
            self._janitor.wait()
