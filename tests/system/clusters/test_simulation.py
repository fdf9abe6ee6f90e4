"""The real cores of the manager and the daemon under `scripts/simulate`'s seeded faults."""

import re
import subprocess
import sys

import pytest
from support import ROOT

from adryad.manager import ending
from adryad.manager.faults import recovery
from adryad.manager.refinement import hot_keys, trees

sys.path.insert(0, str(ROOT / "scripts"))
from simulation.run import run, run_all

SEEDS = range(300)
# Read from the core's source, so that a new key needs no entry here.
BRANCHES = {
    key
    for path in (ROOT / "adryad/manager").rglob("*.py")
    for index in re.findall(r'tally\[(".*?")\]', path.read_text())
    for key in re.findall(r'"(.*?)"', index)
} | {f"retried after {kind}" for kind in ("raised", "died", "lost", "misplaced", "stopped")}
BRANCHES -= {"death explained"}  # Simulated workers name no suspects.
# The manager puts some of these keys together, and only its peers can count the others.
BRANCHES |= {
    *(f"added for {why}" for why in ("the size of the input", "a hot key", "costly records")),
    *(f"merged within a {level}" for level in trees.LEVELS),
    *(f"piece of a {step}" for step in ("join", "sort", "sort whose ranges changed")),
    *(f"divided output read by {action}" for action in ("collect", "stream")),
    *("merged in order", "merged in any order", "backup stopped short"),
    *("broadcast relayed", "relay passed over", "scratch made again"),
    *("slot taken", "ticket", "seat taken", "GPU taken"),
}


@pytest.fixture(scope="module")
def report():
    return run_all(SEEDS)


def test_every_run_ends_with_the_right_answer_or_an_excused_failure(report):
    assert report.bugs == {}
    assert report.outcomes["right answer"] > len(SEEDS)


@pytest.mark.parametrize("branch", sorted(BRANCHES))
def test_each_recovery_branch_ran(report, branch):
    # Any change to the core deals the faults anew, and may push a rare branch out of the first seeds.
    assert report.tally[branch] or any(run(seed).tally[branch] for seed in range(len(SEEDS), 3000))


def test_a_manager_that_never_rolls_back_is_caught(monkeypatch):
    monkeypatch.setattr(recovery, "_stale_gangs", lambda state, jobs: [])
    assert any("wrong answer" in bug for seed in SEEDS for bug in run(seed).bugs.values())


def test_a_manager_that_cuts_any_bucket_of_a_sort_is_caught(monkeypatch):
    monkeypatch.setattr(hot_keys, "may_cut", lambda vertex, side, share: True)
    assert any("wrong answer" in bug for seed in SEEDS for bug in run(seed).bugs.values())


def test_a_manager_that_leaves_files_behind_is_caught(monkeypatch):
    monkeypatch.setattr(ending, "_clear", lambda state, job: state.active.pop(job, None))
    assert any("left over" in bug for seed in SEEDS for bug in run(seed).bugs.values())


def test_a_seed_gives_the_same_trace_in_another_process(capsys):
    run(7, verbose=True)
    trace = capsys.readouterr().out
    command = [sys.executable, "-m", "simulation", "--seed", "7", "-v"]
    printed = subprocess.run(command, cwd=ROOT / "scripts", capture_output=True, text=True, check=True).stdout
    assert "FAULT" in trace
    assert printed.startswith(trace)
