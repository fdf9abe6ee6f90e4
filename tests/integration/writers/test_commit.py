"""Output is the old or the new, whole, wherever a write is killed or fails."""

# ruff: noqa: F811

import itertools
import os
import signal
from contextlib import suppress

import pytest
from s3_server import bucket, s3_server  # noqa: F401
from support import PATIENCE, PYTHON, beside_manifest, files_in, started, write_script

import adryad as ad

OLD = [{"v": "old", "k": 0}, {"v": "old", "k": 2}]
NEW = [{"v": "new", "k": 0}, {"v": "new", "k": 1}]
WRITE = f"""
import sys
ad.from_iterable({NEW}, partitions=1).write_jsonl(sys.argv[1], partition_by="k", overwrite=True)
"""
KILLED_ON_DISK = """
import itertools, os, signal, sys
steps = itertools.count()

def before(event, arguments):
    writes = event == "open" and arguments[1] == "w"
    changes = writes or event in ("os.mkdir", "os.rename", "os.chmod", "shutil.rmtree")
    in_output = changes and ".adryad-" in str(arguments[0])
    in_tree = event in ("os.remove", "os.rmdir") and str(arguments[0]).startswith(("part-", "k=", "_adryad"))
    if (in_output or in_tree) and next(steps) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(before)
"""


def write(rows, out, **options):
    ad.from_iterable(rows, partitions=1).write_jsonl(out, partition_by="k", **options)


def read(path):
    with suppress(ad.InputNotFound):
        return ad.read_jsonl(path).collect()
    return []


def whole_output(out, before):
    """Which output every kind of reader finds."""
    found = read(out)
    assert found in (before, NEW)
    parts = [f"{out}/**/*.jsonl", f"{out}/k=0"]
    assert read(parts) == found + found[:1]
    return "new" if found == NEW else "old"


@pytest.mark.parametrize("before", [[], OLD], ids=["write", "overwrite"])
def test_a_kill_at_every_step_on_a_disk(tmp_path, before):
    script, seen = write_script(tmp_path, KILLED_ON_DISK + WRITE), []
    for step in itertools.count():
        out = tmp_path / str(step) / "out"
        if before:
            write(before, out)
        with started(tmp_path, *PYTHON, script, out, step, env={"ADRYAD_WORKERS": "1"}) as process:
            if (status := process.wait(PATIENCE)) == 0:
                break
            assert status == -signal.SIGKILL, process.stderr.read()
        seen.append(whole_output(out, before))
        assert read(out.parent) == read(out)
        write(NEW[:1], out, overwrite=out.exists())
        assert os.listdir(out.parent) == ["out"]
        assert len(beside_manifest(files_in(out))) == 1
    assert seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}


@pytest.mark.parametrize("before", [[], OLD], ids=["write", "overwrite"])
def test_a_kill_at_every_step_on_s3(tmp_path, bucket, before):
    script, seen = write_script(tmp_path, WRITE), []
    write(before, f"{bucket.url}/old") if before else None
    earlier = {key.removeprefix("old/"): bucket.get(key) for key in bucket.keys("old/")}
    for step in itertools.count(1):
        out, steps = f"{bucket.url}/{step}", itertools.count()
        for name, data in earlier.items():
            bucket.put(f"{step}/{name}", data)
        with started(tmp_path, *PYTHON, script, out, env={"ADRYAD_WORKERS": "1"}) as process:

            def kills(method, path, steps=steps, step=step, process=process):
                if dead := method not in ("GET", "HEAD") and next(steps) >= step:
                    process.kill()
                return dead

            bucket.server.refuses = kills
            if (status := process.wait(PATIENCE)) == 0:
                break
            assert status == -signal.SIGKILL, process.stderr.read()
        bucket.server.refuses = lambda method, _: method not in ("GET", "HEAD")
        seen.append(whole_output(out, before))
        bucket.server.refuses = None
        write(NEW[:1], out, overwrite=bool(before) or seen[-1] == "new")
        assert len(beside_manifest(bucket.keys(f"{step}/"))) == 1
    assert seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}


@pytest.mark.parametrize("refused", ["/part-", "/_adryad/"])
@pytest.mark.parametrize("before", [[], OLD], ids=["write", "overwrite"])
def test_a_commit_that_the_store_refuses_leaves_things_as_they_were(bucket, before, refused):
    write(before, bucket.url) if before else None
    keys = bucket.keys()
    bucket.server.refuses = lambda method, path: method == "PUT" and refused in path
    with pytest.raises(ad.AdryadError, match="Access Denied"):
        write(NEW, bucket.url, overwrite=True)
    assert bucket.keys() == keys


@pytest.mark.parametrize("lines", [3000, 12_000], ids=["one request", "multipart"])
def test_a_failing_attempt_publishes_nothing(bucket, lines):
    failing = ad.range(lines, partitions=1).map(lambda n: f"{1 / (lines - 1 - n):999}")
    with pytest.raises(ad.JobFailed, match="ZeroDivisionError"):
        failing.write_text(bucket.url, storage_options={"default_block_size": 5 << 20})
    assert bucket.keys() == bucket.uploads() == []
    for method, path in bucket.server.requests:
        assert not (method == "PUT" and path.endswith(".txt?")) and not (
            method == "POST" and "uploadId" in path
        )


def test_a_killed_attempts_upload_is_aborted(bucket):
    def flaky(n):
        return os._exit(1) if n == 11_999 and ad.context().attempt == 1 else f"{n:999}"

    lines = ad.range(12_000, partitions=1).map(flaky)
    lines.write_text(bucket.url, storage_options={"default_block_size": 5 << 20})
    assert sum(method == "POST" and "?uploads" in path for method, path in bucket.server.requests) == 2
    assert (len(beside_manifest(bucket.keys())), bucket.uploads()) == (1, [])
    assert ad.read_text(bucket.url).map(int).collect() == list(range(12_000))


def test_a_commit_between_a_readers_listing_and_its_manifest(bucket):
    for rows in (OLD, NEW):
        write(rows, f"{bucket.url}/new", overwrite=True)
    write(OLD, out := f"{bucket.url}/out")
    arriving = {key.replace("new/", "out/"): bucket.get(key) for key in bucket.keys("new/")}

    def commit(method, path):
        while "out/_adryad" in path and arriving:
            bucket.put(*arriving.popitem())

    bucket.server.refuses = commit
    assert read(out) == NEW


def test_a_reader_never_mixes_two_outputs_on_a_disk(tmp_path):
    for name in ("old", "new"):
        ad.from_iterable([name] * 2, partitions=2).map(lambda word: word * 50_000).write_text(tmp_path / name)

    def replace(line):
        if (tmp_path / "new").exists():
            (tmp_path / "old").rename(tmp_path / "gone")
            (tmp_path / "new").rename(tmp_path / "old")
        return line[:3]

    with pytest.raises(ad.JobFailed, match="overwritten while"):
        ad.read_text(tmp_path / "old", split_size=10**9).map(replace).collect()


def test_what_is_in_the_way_on_s3_is_refused_before_any_work(bucket, jobs):
    write(OLD, f"{bucket.url}/out")
    bucket.put("mine/notes.txt", b"mine")
    keys = bucket.keys()
    for name, overwrite in [
        ("out", False),
        ("out/k=0", True),
        ("mine", True),
        ("mine/notes.txt", True),
        ("", True),
    ]:
        with pytest.raises(ad.OutputExists):
            write(NEW, f"{bucket.url}/{name}", overwrite=overwrite)
    with pytest.raises(ad.UsageError, match=f"two actions would write in {bucket.url}/a"):
        ad.run(*(ad.range(1).later.write_text(f"{bucket.url}/{name}") for name in ("a", "a/b")))
    assert (bucket.keys(), len(jobs())) == (keys, 1)


def test_a_job_overwrites_its_own_input_and_not_its_neighbour(bucket):
    bucket.put("out2/a", b"")
    write(OLD, out := f"{bucket.url}/out")
    ad.read_jsonl(out).filter(lambda row: row["k"]).repartition(1).write_jsonl(out, overwrite=True)
    assert read(out) == OLD[1:]
    assert len(beside_manifest(bucket.keys())) == 2
