"""Daemons beside the workers of a real Dask cluster, on loopback."""

import json
import os
import socket
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from launch_support import STEERED, answer, ask, command_lines, tell
from support import (
    ADRYAD,
    PYTHON,
    eventually,
    signatures,
    started,
    wait_for_workers,
    wait_until_gone,
    write_script,
)

import adryad as ad

distributed = __import__("distributed") if os.environ.get("CI") else pytest.importorskip("distributed")

LAUNCH = (*ADRYAD, "launch", "dask")
# Even without a dashboard, each has a web server, which would listen everywhere.
PRIVATE = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


class Dask(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, file = folder, folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        self.client = self.enter_context(distributed.Client(scheduler_file=file, set_as_default=False))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, role, *words, env=None):
        command = (*PYTHON, "-m", f"distributed.cli.dask_{role}", *PRIVATE, *words)
        with open(self.folder / "log", "a") as log:
            return self.enter_context(started(self.folder, *command, env=env, stderr=log))

    def add_worker(self, name, threads=1, env=None):
        size = f"--nthreads={threads}", f"--memory-limit={threads * 1000}MiB"
        words = self.address, "--no-nanny", f"--name={name}", f"--local-directory={self.folder}", *size
        return psutil.Process(self._start("worker", *words, env=env).pid)

    def plugins(self):
        found = self.client.run_on_scheduler(
            lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
        )
        return [name for name in found if name.startswith("adryad")]

    def scratch(self):
        return list(self.folder.glob("*/*/adryad-scratch-*"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Dask(tmp_path_factory.mktemp("dask")) as dask:
        dask.worker = dask.add_worker("first")
        dask.client.wait_for_workers(1)
        yield dask


@pytest.fixture
def dask(shared):
    """However a test's launch ends, Dask must be as it was."""
    yield shared
    eventually(lambda: not (shared.plugins() or daemons_of(shared.worker) or shared.scratch()), 20)
    assert shared.client.submit(abs, -1).result() == 1
    assert "KeyError" not in (shared.folder / "log").read_text()


def daemons_of(worker):
    return [each for each in worker.children() if "daemon" in command_lines([each]).split()]


@contextmanager
def steered(dask, folder):
    with started(folder, *LAUNCH, dask.address, write_script(folder, STEERED)) as script:
        yield script


async def test_a_block_takes_a_client_and_keeps_the_token_unseen(dask):
    async with ad.on_dask(dask.client):
        (daemon,) = daemons_of(dask.worker)
        assert ad.range(3).map(lambda _: os.getppid()).collect() == [daemon.pid] * 3
        assert dask.scratch()
        shown = command_lines(psutil.Process().children(recursive=True))
        shown += (dask.folder / "log").read_text() + str(dask.client.scheduler_info())
        assert daemon.environ()["ADRYAD_TOKEN"] not in shown
    assert not daemons_of(dask.worker)


def test_daemons_follow_the_cluster_as_it_grows_and_shrinks(dask, tmp_path):
    with steered(dask, tmp_path) as script:
        assert ask(script, "size()") == [1, 600 << 20]
        second = dask.add_worker("second", threads=2)
        eventually(lambda: ask(script, "size()") == [3, 1800 << 20])
        query = "ad.range(3, partitions=3).map(lambda n: meet('.', 3) and n)"
        assert ask(script, f"(kept := {query}.persist()).sum()") == 3
        calls = signatures(tmp_path)
        dask.client.retire_workers(names=["second"], close_workers=True)
        wait_until_gone([second.pid])
        eventually(lambda: ask(script, "size()") == [1, 600 << 20])
        assert ask(script, "kept.collect()") == [0, 1, 2]
        assert signatures(tmp_path) == calls  # Its files were handed over, and not made again.


def test_a_job_outlives_a_worker_that_is_killed(dask, tmp_path):
    doomed = dask.add_worker("doomed")
    with steered(dask, tmp_path) as script:
        eventually(lambda: ask(script, "size()[0]") == 2)
        tell(script, "sorted(ad.range(8, partitions=8).map(gated).count_by(lambda n: n % 3))")
        wait_for_workers(tmp_path, 2)
        beside = [each.pid for each in doomed.children(recursive=True)]
        assert set(beside) & set(signatures(tmp_path))
        doomed.kill()
        wait_until_gone(beside)
        (tmp_path / "go").touch()
        assert answer(script) == [[0, 3], [1, 3], [2, 2]]
        script.communicate()
    assert script.returncode == 0


def test_a_frozen_worker_holds_up_neither_end_of_a_block(dask, monkeypatch):
    monkeypatch.setattr("adryad.launch.dask_workers.ANSWER_SECONDS", 0.2)
    frozen = dask.add_worker("frozen")
    dask.client.wait_for_workers(2)
    frozen.suspend()
    try:
        with ad.on_dask(dask.address):
            assert ad.range(10).sum() == 45
    finally:
        frozen.kill()


def test_daemons_end_when_the_script_is_killed(dask, tmp_path):
    with steered(dask, tmp_path) as script:
        tell(script, "ad.range(1).map(gated).sum()")
        workers = wait_for_workers(tmp_path)
        helpers = [each.pid for each in psutil.Process(script.pid).children()]
        script.kill()
        wait_until_gone([*workers, *helpers], 20)


@pytest.mark.parametrize(
    ("role", "said"), [("daemon", "the daemon ended with status -9"), ("manager", "daemons has died")]
)
def test_a_job_fails_with_the_reason_when_nothing_is_left_to_run_it(dask, tmp_path, role, said):
    with steered(dask, tmp_path) as script:
        tell(script, "ad.range(1).map(gated).sum()")
        wait_for_workers(tmp_path)
        (victim,) = daemons_of(dask.worker) if role == "daemon" else psutil.Process(script.pid).children()
        victim.kill()
        assert said in answer(script)


def test_a_launch_waits_for_a_worker_and_quotes_a_daemon_that_cannot_start(tmp_path):
    with Dask(tmp_path) as dask, started(tmp_path, *LAUNCH, dask.address) as launch:
        assert "waiting for the Dask cluster to get a worker" in launch.stderr.readline()
        dask.add_worker("odd", env={"ADRYAD_GPUS": "many"})
        assert "ADRYAD_GPUS must be a number" in launch.stderr.read()
        assert (launch.wait(), dask.plugins()) == (1, [])


def test_a_scheduler_that_is_not_there_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ad.ClusterError, match=f"{address}: .*refused"), ad.on_dask(address):
            pass
    with pytest.raises(ad.UsageError, match="takes an open client"):
        ad.on_dask(8786)


def test_a_job_that_waits_for_dask_is_not_told_to_start_a_daemon(tmp_path):
    with Dask(tmp_path) as dask:
        first = dask.add_worker("first")
        with steered(dask, tmp_path) as script:
            tell(script, "ad.range(1).map(gated).count()")
            wait_for_workers(tmp_path)
            first.kill()
            assert next(line for line in script.stderr if "for a daemon" in line).endswith("a daemon\n")
            (tmp_path / "go").touch()
            dask.add_worker("second")
            assert answer(script) == 1
