"""One chaos run: a new cluster, one job, and the faults that the seed picks."""

import json
import sched
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from faults.cluster import CLIENT, MANAGER, Cluster, wait_for
from faults.kinds import DAEMONS, Fault
from faults.network import Loopback

JOBS = ("sort", "random-join", "join", "random-sort")
SCRIPT = Path(__file__).with_name("jobs.py")
PATIENCE_SECONDS = 1.0
FAULTS = 2, 5  # In each run: at least, and at most.
WINDOW_SECONDS = 2.5  # About what a job takes without faults.
LASTING_SECONDS = 0.1, 2.5  # On both sides of the patience.
JOB_SECONDS = 90
TIDY_SECONDS = 20


@dataclass
class Outcome:
    job: str
    struck: list[str] = field(default_factory=list)
    seconds: float = 0.0
    extra_attempts: int = 0
    exact: bool = False
    problem: str = ""


def run(seed: int, folder: Path, network: Loopback, faults: dict[str, Fault]) -> Outcome:
    chance, outcome = Random(seed), Outcome(JOBS[seed % len(JOBS)])
    with Cluster(folder, network, PATIENCE_SECONDS) as cluster:
        try:
            cluster.start_manager()
            for name in DAEMONS:
                cluster.start_daemon(name, chance.choice((1, 1, 2)))
            cluster.wait_until_joined(*DAEMONS)
            client = cluster.submit("--stats", folder / "stats.json", SCRIPT, outcome.job, folder)
            wait_for(lambda: (folder / "began").exists() or client.poll() is not None, "the job to begin")
            began = time.monotonic()
            _inflict(cluster, faults, chance, outcome)
            wait_for(lambda: client.poll() is not None, "the job to end", JOB_SECONDS)
            outcome.seconds, outcome.exact = time.monotonic() - began, client.returncode == 0
            outcome.problem = _problem(cluster, outcome)
        except TimeoutError as error:
            outcome.problem = str(error)
    return outcome


def _inflict(cluster: Cluster, faults: dict[str, Fault], chance: Random, outcome: Outcome) -> None:
    """Returns once every fault has struck and been mended."""
    timeline = sched.scheduler()

    def strike(kind: str, own_chance: Random) -> None:
        ended = cluster.folder / "ended"
        if not ended.exists():
            mending = unmended.enter_context(ExitStack())
            timeline.enter(own_chance.uniform(*LASTING_SECONDS), 0, mending.close)
            if mending.enter_context(faults[kind](cluster, own_chance)) and not ended.exists():
                outcome.struck.append(kind)

    for kind in chance.choices(list(faults), k=chance.randint(*FAULTS)):
        timeline.enter(chance.uniform(0, WINDOW_SECONDS), 0, strike, (kind, Random(chance.random())))
    with ExitStack() as unmended:
        timeline.run()


def _problem(cluster: Cluster, outcome: Outcome) -> str:
    if not outcome.exact:
        return cluster.log(CLIENT).strip().rpartition("\n")[2] or "the script failed"
    jobs = json.loads((cluster.folder / "stats.json").read_text())
    outcome.extra_attempts = sum(job["attempts"] - job["vertices"] for job in jobs)
    wait_for(lambda: not cluster.channel_files(), "scratch to empty", TIDY_SECONDS)
    crashed = [name for name in (MANAGER, *DAEMONS, CLIENT) if "Traceback" in cluster.log(name)]
    return f"a traceback in {crashed[0]}.log" if crashed else ""
