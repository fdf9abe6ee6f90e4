"""What differs between systems, in both of its ways."""

import os
import resource
import sys
from types import SimpleNamespace

import pytest
from support import (
    LOCAL,
    PYTHON,
    files_in,
    run_script,
    started,
    wait_for_workers,
    wait_until_gone,
    write_script,
)

import adryad as ad
from adryad import platform, settings
from adryad.storage.filesystems import disks

both_ways = pytest.mark.parametrize(
    "env", [{"ADRYAD_PORTABLE": "0"}, {"ADRYAD_PORTABLE": "1"}], ids=["own", "portable"]
)


@both_ways
def test_rings_tls_and_replacing_an_output_leave_nothing_behind(tmp_path, env):
    script = """
        @ad.program
        async def double(inputs):
            async for n in inputs:
                yield 2 * n
        source = ad.range(100_000, partitions=1).to_graph()
        doubled = ad.from_graph(source >> double.via("shm") >> double * 1)
        for daemons in (None, 2):
            with ad.local(workers=4, daemons=daemons):
                doubled.map(str).write_text("out", overwrite=True)
                print(ad.read_text("out").map(int).sum())
    """
    scratch = tmp_path / ("a-long-name-" * 10)
    said = run_script(tmp_path, script, command=PYTHON, env=env | {"ADRYAD_SCRATCH": str(scratch)}).stdout
    assert said.split() == [str(4 * sum(range(100_000)))] * 2
    assert not files_in(scratch) and sorted(os.listdir(tmp_path)) == [scratch.name, "job.py", "out"]


@both_ways
def test_a_worker_that_holds_the_gil_dies_with_its_script(tmp_path, env):
    script = """
        import re, support
        ad.range(1).map(lambda n: [support.sign("."), re.match("(a*)*b", "a" * 99)]).collect()
    """
    with started(tmp_path, *LOCAL, write_script(tmp_path, script), env=env):
        workers = wait_for_workers(tmp_path)
    wait_until_gone(workers)


@both_ways
def test_a_low_limit_on_open_files_is_raised_and_the_umask_travels(tmp_path, env):
    script = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        os.umask(0o027)
        seen = ad.range(1).map(lambda n: (resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.umask(0)))
        print(*seen.first())
    """
    wanted = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert run_script(tmp_path, script, command=PYTHON, env=env).stdout == f"{wanted} {0o027}\n"


def test_partitions_that_a_disk_cannot_tell_apart_are_refused(tmp_path, monkeypatch):
    rows = ad.from_iterable([{"city": "Oslo", "n": 1}, {"city": "oslo", "n": 2}])
    is_folder = os.path.isdir
    monkeypatch.setattr(os.path, "isdir", lambda path: is_folder(str(path).replace("=oslo", "=Oslo")))
    with pytest.raises(ad.UsageError, match="takes the folders city=Oslo and city=oslo for one"):
        rows.write_jsonl(tmp_path / "out", partition_by="city")
    assert not os.listdir(tmp_path)


def test_sqlite_can_be_imported_after_pyarrow(tmp_path):
    script = """
        def version(_):
            import pyarrow, sqlite3
            return sqlite3.sqlite_version
        assert ad.range(1).map(version).first() == version(0)
    """
    run_script(tmp_path, script, command=PYTHON)


def test_a_function_may_start_processes_with_the_scripts_functions(tmp_path):
    script = """
        import multiprocessing
        def square(n, pipe):
            pipe.send(n * n)
        def apart(n):
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.Process(target=square, args=(n, theirs)).start()
            return ours.recv()
        print(ad.range(3).map(apart).collect())
    """
    done = run_script(tmp_path, script, env={"ADRYAD_PORTABLE": "0"})
    assert (done.stdout, done.stderr) == ("[0, 1, 4]\n", "")


@both_ways
def test_a_function_may_choose_how_processes_start_and_is_told_what_a_pool_cannot_take(tmp_path, env):
    script = """
        import math, multiprocessing
        def square(n):
            return n * n
        def pooled(n):
            if not multiprocessing.get_start_method(allow_none=True):
                multiprocessing.set_start_method("spawn")
            assert multiprocessing.get_start_method() == "spawn"
            with multiprocessing.Pool(1) as pool:
                print(pool.map(math.sqrt, [n]))
                return pool.map(square, [n])
        try:
            ad.from_iterable([9]).map(pooled).first()
        except ad.JobFailed as error:
            print(error)
    """
    said = run_script(tmp_path, script, env=env).stdout
    assert "[3.0]" in said and "`square` is defined in the script" in said and "module" in said


def test_the_data_folder_follows_the_host_name_only_where_that_lasts(monkeypatch, tmp_path):
    def folder_on(host):
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=host))
        data = settings.resolve({}).data
        return data, disks.name_of(data)

    def gethostuuid(found, wait):
        found.raw = bytes(range(16))
        return 0

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    assert folder_on("node1")[0] == f"{tmp_path}/adryad/node1"
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "_c_function", {"gethostuuid": gethostuuid}.get)
    assert folder_on("laptop.local") == folder_on("dhcp-7.example.org")


@pytest.mark.parametrize("command", [LOCAL, PYTHON])
def test_the_scripts_own_processes_do_not_write_its_output_again(tmp_path, command):
    script = """
        import concurrent.futures
        def write():
            ad.range(3).map(lambda n: {{"n": n}}).write_sql("sqlite:///rows.db", "rows", append=True)
            return ad.read_sql("sqlite:///rows.db", "rows").count()
        {}
        if __name__ == "__main__":
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                print(pool.submit(write).result())
    """
    said = run_script(tmp_path, script.format("write()"), command=command, status=1).stderr
    assert 'would write its output again. Move this under `if __name__ == "__main__":`' in said
    assert run_script(tmp_path, script.format(""), command=command).stdout == "6\n"
