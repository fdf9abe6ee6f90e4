"""The commands of a cluster, `ad.connect`, and what they say when something is amiss."""

import asyncio
import json
import signal
import socket
import sys

import pytest
from cluster_support import Site
from support import ADRYAD, PATIENCE, eventually, meet, run, run_script, wait_for_workers

import adryad as ad
from adryad.wire.addresses import Address

SUM = "print(ad.range(100).map(lambda n: 2 * n).sum())"


def altered(change):
    """The `adryad` command, as it would be in another installation."""
    return sys.executable, "-c", f"import adryad.cli, adryad.runtime.process; {change}; adryad.cli.main()"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.start_manager()
        for daemon in [site.start_daemon(name, "--rack", name, joins=False) for name in "ab"]:
            daemon.wait_for("joined")
        yield site


@pytest.fixture
def token(site, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", site.variables["XDG_CONFIG_HOME"])


@pytest.fixture
def unused_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_the_first_manager_writes_a_private_token_and_does_not_show_it(site):
    assert site.token_file.stat().st_mode & 0o777 == 0o600
    assert site.token_file.read_text().strip() not in site.manager.log
    assert "for this machine only" in site.manager.log


def test_submit_passes_on_arguments_prints_stats_and_the_exit_status(site, tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, adryad as ad\nad.from_iterable(sys.argv[1:]).map(print).count()\nsys.exit(7)"
    )
    done = site.command("submit", "--stats", "s.json", "job.py", "--quiet", folder=tmp_path, status=7)
    assert (done.stdout, done.stderr) == ("--quiet\n", "")
    assert len(json.loads((tmp_path / "s.json").read_text())) == 1


def test_status_shows_a_job_and_cancel_stops_it(site, tmp_path):
    with site.submitting(tmp_path, "import support\nad.from_iterable('.').map(support.hang).count()") as job:
        wait_for_workers(tmp_path)
        daemons, jobs = (table.splitlines()[1:] for table in site.command("status").stdout.split("\n\n"))
        assert sorted(row.split()[2] for row in daemons) == ["a", "b"]
        (row,) = jobs
        assert "job.py on" in row and "running" in row and "hang" in row
        assert "no jobs have a name" in site.command("cancel", "xyz", status=1).stderr
        assert "cancelled" in site.command("cancel", row[:6]).stderr
        assert "stopped by `adryad cancel`" in job.communicate(timeout=PATIENCE)[1]
        assert job.returncode == 1


async def test_connect_is_async_too_and_two_clients_jobs_run_side_by_side(site, token, tmp_path):
    async def client():
        async with ad.connect(site.address):
            return await ad.from_iterable([tmp_path]).map(meet).later.first()

    assert len(set(await asyncio.gather(client(), client()))) == 2


def test_a_later_client_does_not_wait_for_all_of_a_long_job(site, token, tmp_path):
    script = """
        import os, time, support
        def slow_until_the_other_client_is_done(n):
            support.sign(".")
            time.sleep(0 if os.path.exists("done") else 0.1)
        ad.range(200, partitions=200).map(slow_until_the_other_client_is_done).count()
    """
    with ad.connect(site.address), site.submitting(tmp_path, script) as long_job:
        wait_for_workers(tmp_path, 2)
        assert ad.range(10, partitions=2).sum() == 45
        assert len(list(tmp_path.glob("signed-*"))) < 150
        (tmp_path / "done").touch()
        assert long_job.wait(PATIENCE) == 0


def test_a_failure_names_the_daemon_and_keeps_its_cause(site, token):
    with ad.connect(site.address), pytest.raises(ad.JobFailed, match=r"the last on .*127\.0\.0\.1") as failed:
        ad.range(1).map(lambda n: 1 / n).collect()
    assert isinstance(failed.value.__cause__, ZeroDivisionError)


def test_a_daemon_may_start_before_the_manager_and_its_token(tmp_path):
    with Site(tmp_path) as site:
        with socket.create_server(("127.0.0.1", 0)) as free:
            site.address = f"127.0.0.1:{free.getsockname()[1]}"
        daemon = site.start_daemon("a", "--status-file", status := tmp_path / "status.json", joins=False)
        daemon.wait_for("waiting for the manager .* there is no token")
        eventually(lambda: "there is no token" in json.loads(status.read_text())["waiting"])
        site.start_manager()
        assert site.submit(tmp_path, SUM).stdout == "9900\n"
        assert json.loads(status.read_text()) == {"joined": True, "draining": False, "waiting": ""}
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(PATIENCE) == 0
        assert not list((daemon.folder / "scratch").iterdir())


def test_a_job_waits_for_a_daemon_and_a_late_one_gets_work_and_code(tmp_path):
    script = """
        import os, support
        def where(_):
            support.meet(".")
            return os.environ["DAEMON"]
        print(sorted(ad.range(2, partitions=2).map(where).collect()))
    """
    with Site(tmp_path) as site:
        site.start_manager()
        with site.submitting(tmp_path, script) as job:
            assert f"adryad daemon --join {site.address}" in job.stderr.readline()
            site.start_daemon("first")
            wait_for_workers(tmp_path)
            site.start_daemon("late")
            assert job.communicate(timeout=PATIENCE)[0] == "['first', 'late']\n"


def test_a_daemon_with_another_python_is_named_and_runs_nothing(tmp_path):
    with Site(tmp_path) as site:
        site.start_manager()
        site.start_daemon("old", command=altered("adryad.runtime.process.PYTHON = '3.1'"))
        done = site.submit(tmp_path, "ad.range(1).map(print).count()", status=1)
    assert socket.gethostname() in done.stderr and not done.stdout
    assert f"has Python 3.1, and the script has 3.{sys.version_info.minor}" in done.stderr


def test_a_daemon_with_another_adryad_is_refused(site):
    daemon = site.start_daemon("other", command=altered("adryad.__version__ = '99'"), joins=False)
    assert daemon.process.wait(PATIENCE) == 1
    assert f"has adryad {ad.__version__}, and {socket.gethostname()} has 99" in daemon.log


def test_each_fault_of_the_token_says_what_to_do(site, tmp_path):
    def complaint(**env):
        return site.command("status", env={"XDG_CONFIG_HOME": str(tmp_path), **env}, status=1).stderr

    assert "there is no token: copy" in complaint()
    assert "has another token" in complaint(ADRYAD_TOKEN="a guess")
    (copy := tmp_path / "adryad/token").parent.mkdir()
    copy.write_text(site.token_file.read_text())
    copy.chmod(0o644)
    assert f"chmod 600 {copy}" in complaint()


def test_no_manager_and_a_taken_port_say_what_to_do(site, tmp_path, unused_address):
    absent = run(tmp_path, *ADRYAD, "status", "--manager", unused_address, env=site.variables, status=1)
    assert f"cannot reach a manager at {unused_address}: Connection refused" in absent.stderr
    taken = run(tmp_path, *ADRYAD, "manager", "--listen", site.address, status=2)
    assert "already in use; choose another address with --listen" in taken.stderr


@pytest.mark.parametrize("text", ["", "a b", "tcp://host:1", "host:99999", "host:port", "a..b", "a" * 64])
def test_a_bad_address_is_refused(text):
    with pytest.raises(ad.UsageError, match="--join must be HOST or HOST:PORT"):
        Address.parse(text, "--join")


@pytest.mark.parametrize(
    ("text", "meant"), [("node-1", "node-1:7470"), ("::1", "[::1]:7470"), ("[::1]:5", "[::1]:5")]
)
def test_an_address_has_the_managers_port_by_default(text, meant):
    assert str(Address.parse(text, "--join")) == meant


def test_local_daemons_divide_the_workers_and_leave_nothing_behind(tmp_path):
    script = """
        import os, psutil, support
        daemons = ad.range(2, partitions=2).map(lambda _: support.meet(".") and os.getppid()).collect()
        workers = [
            sum("python" in each.cmdline()[0] for each in psutil.Process(pid).children()) for pid in daemons
        ]
        print(len(set(daemons)), workers)
    """
    done = run_script(tmp_path, script, env={"ADRYAD_DAEMONS": "2", "ADRYAD_WORKERS": "1"})
    assert (done.stdout, done.stderr) == ("2 [1, 1]\n", "")
    assert not list((tmp_path / "scratch").iterdir())
