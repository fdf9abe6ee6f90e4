"""Daemons as the jobs of a real Slurm, whose network is its own."""

import os
import signal
from contextlib import contextmanager

import psutil
import pytest
from launch_support import STEERED, answer, ask, command_lines, tell, tokens_of
from slurm_support import can_run, running_slurm
from support import (
    ADRYAD,
    PYTHON,
    eventually,
    run,
    run_script,
    signatures,
    started,
    wait_for_workers,
    wait_until_gone,
    write_script,
)

import adryad as ad

LAUNCH = (*ADRYAD, "launch", "slurm")


@pytest.fixture(scope="module")
def idle_slurm(tmp_path_factory):
    if not can_run() and not os.environ.get("CI"):
        pytest.skip("this needs root, namespaces, iproute2, and Slurm with munge")
    with running_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(idle_slurm, tmp_path, monkeypatch):
    """However a test's launch ends, it must leave no job, process, log or scratch."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state %j"))
    yield idle_slurm
    eventually(lambda: not [*tmp_path.glob("state*/adryad/slurm-*"), *tmp_path.glob("scratch/*")], 20)
    eventually(lambda: not idle_slurm.jobs() and not idle_slurm.processes(), 20)


@contextmanager
def steered(slurm, folder, *options):
    with started(folder, *slurm.inside, *LAUNCH, *options, write_script(folder, STEERED)) as script:
        yield script


def test_daemons_are_sized_from_their_allocation_keep_the_token_unseen_and_are_cancelled(slurm, tmp_path):
    with steered(slurm, tmp_path, "--daemons=2", "--cores=1", "--memory=1000MiB") as script:
        eventually(lambda: ask(script, "size()") == [2, 2 * (600 << 20)])
        assert ask(script, "ad.range(1000).map(lambda x: x * x).sum()") == sum(x * x for x in range(1000))
        jobs, processes = slurm.jobs(), slurm.processes() + psutil.Process(script.pid).children()
        (token,) = tokens_of(processes)
        shown = [command_lines(processes), slurm.ask("squeue", "--format=%all")]
        shown += [slurm.ask("scontrol", "--details", "show", "job")]
        shown += [slurm.ask("scontrol", "write", "batch_script", job, "-") for job in jobs]
        shown += [log.read_text() for log in tmp_path.glob("state*/adryad/*/*")]
        assert len(shown) == 9
        assert token not in "".join([*shown, *script.communicate()])
    assert (script.returncode, slurm.jobs()) == (0, [])


def test_a_block_takes_memory_for_each_core_and_cancels_its_jobs_on_an_error(slurm, tmp_path):
    text = """
        import subprocess
        from adryad import settings
        try:
            with ad.on_slurm(cores=1, sbatch=["--mem-per-cpu", "300"]):
                print(ad.range(10).sum(), settings.in_force().memory >> 20)
                raise KeyError
        except KeyError:
            print(subprocess.check_output(["squeue", "--noheader"]))
    """
    outer = {"SLURM_MEM_PER_NODE": "100", "SQUEUE_STATES": "PENDING"}  # As in a job, and a user's habit.
    done = run(tmp_path, *slurm.inside, *PYTHON, write_script(tmp_path, text), env=outer)
    assert done.stdout == "45 180\nb''\n"


@pytest.mark.parametrize("cause", ["time limit", "signal"])
def test_a_draining_daemon_finishes_its_vertex_and_hands_its_files_to_a_successor(slurm, tmp_path, cause):
    def count_in_logs(text):
        return sum(text in log.read_text() for log in tmp_path.glob("state*/adryad/*/*[0-9]"))

    with steered(slurm, tmp_path, "--cores=1", "--time=1") as script:
        tell(script, "(kept := ad.range(1).map(gated).persist()).count()")
        wait_for_workers(tmp_path)
        (first,) = slurm.jobs()
        if cause == "signal":
            slurm.ask("scancel", "--batch", "--signal=TERM", first)
        else:
            slurm.bring_limit_near(first)
        eventually(lambda: count_in_logs("draining") == 1 and count_in_logs("joined") == 2)
        (tmp_path / "go").touch()
        assert answer(script) == 1
        eventually(lambda: first in slurm.jobs("COMPLETED"))
        assert ask(script, "kept.collect()") == [0]
        assert len(signatures(tmp_path)) == 1  # Nothing was computed again.


def test_a_daemon_drains_before_its_limit_even_if_its_successor_cannot_start(slurm, tmp_path):
    with steered(slurm, tmp_path, "--memory=7GiB", "--time=1") as script:  # The node has room for one.
        assert ask(script, "ad.range(10).sum()") == 45
        (first,) = slurm.jobs()
        slurm.bring_limit_near(first)
        eventually(lambda: first not in slurm.jobs())
        assert first in slurm.jobs("COMPLETED")
        assert ask(script, "ad.range(10).sum()") == 45


def test_running_and_waiting_jobs_are_cancelled_when_the_script_is_killed(slurm, tmp_path):
    with steered(slurm, tmp_path, "--daemons=2", "--memory=7GiB") as script:
        tell(script, "ad.range(1).map(gated).sum()")
        wait_for_workers(tmp_path)
        assert len(slurm.jobs("RUNNING")) == len(slurm.jobs("PENDING")) == 1
        helpers = [each.pid for each in psutil.Process(script.pid).children()]
        os.killpg(script.pid, signal.SIGKILL)
        wait_until_gone(helpers, 20)


def test_a_job_fails_with_the_reason_when_its_last_daemon_is_cancelled(slurm, tmp_path):
    with steered(slurm, tmp_path) as script:
        tell(script, "ad.range(1).map(gated).sum()")
        wait_for_workers(tmp_path)
        slurm.ask("scancel", job := slurm.jobs()[0])
        assert f"job {job} is CANCELLED" in answer(script)
    # Slurm may kill the daemon together with its janitor. The next start there sweeps up.
    eventually(lambda: not slurm.processes())
    run_script(tmp_path, "ad.range(1).count()")


def test_without_a_script_the_daemons_serve_others_until_a_signal(slurm, tmp_path):
    with started(tmp_path, *slurm.inside, *LAUNCH) as launch:
        advice = next(line for line in launch.stderr if "adryad submit" in line).split()
        write_script(tmp_path, "print(ad.range(10).sum())")
        assert run(tmp_path, *slurm.inside, *ADRYAD, *advice[1:]).stdout == "45\n"
        launch.terminate()
        assert (launch.wait(), slurm.jobs()) == (0, [])


def test_a_waiting_launch_says_why_and_outlasts_a_silent_slurm(slurm, tmp_path):
    (config := tmp_path / "slurm.conf").write_text(good := slurm.config.read_text())
    command = (*slurm.inside, f"SLURM_CONF={config}", *LAUNCH, "--partition=closed")
    with started(tmp_path, *command) as launch:
        assert "is waiting (PartitionDown)" in launch.stderr.readline()
        config.write_text(f"{good}\nMessageTimeout=1\nSlurmctldPort=1\n")
        assert "cannot list the daemons' jobs" in launch.stderr.readline()
        config.write_text(good)
        assert any("is waiting (PartitionDown)" in line for line in launch.stderr)
        launch.send_signal(signal.SIGINT)
        assert (launch.wait(), slurm.jobs()) == (0, [])


@pytest.mark.parametrize(
    ("option", "variables", "said"),
    [
        ("--partition=none", {}, "sbatch: error: invalid partition specified: none"),
        ("--cores=64", {}, "is never going to start (PartitionConfig)"),
        ("--sbatch=--usage", {}, "`sbatch` named no job"),
        ("--daemons=2", {"ADRYAD_SCRATCH": "/proc/none"}, "cannot use /proc/none for scratch"),
    ],
)
def test_a_launch_that_fails_says_why(slurm, tmp_path, option, variables, said):
    done = run(tmp_path, *slurm.inside, *LAUNCH, option, env=variables, status=1)
    assert said in done.stderr
    assert slurm.jobs() == []


def test_a_machine_without_slurm_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ad.ClusterError, match="no `sbatch` here"), ad.on_slurm(listen="127.0.0.1"):
        pass


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"daemons": 0}, "number of daemons"),
        ({"memory": "lots"}, "must be a size"),
        ({"sbatch": "--job-name=mine"}, "leave --job-name out"),
        ({"sbatch": "--account=lab job.sh"}, "only options"),
        ({"sbatch": "--comment='open"}, "No closing quotation"),
        ({"workers": 2}, "no keyword `workers`"),
    ],
)
def test_bad_options_are_refused_at_once(options, said):
    with pytest.raises(ad.UsageError, match=said):
        ad.on_slurm(**options)
