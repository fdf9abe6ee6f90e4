"""Three attempts, and what the script is told when they all fail."""

import asyncio
import ctypes
import json
import os
import resource
import signal
import sys
import threading

import pytest
from support import run_script, sign, signatures, wait_until_gone

import adryad as ad

ONE = ad.range(1, partitions=1)


def failure_of(dataset):
    with pytest.raises(ad.JobFailed) as caught:
        dataset.collect()
    return caught.value


def throw(error):
    raise error


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@pytest.mark.parametrize("fault", [lambda: throw(OSError("flaky")), lambda: os._exit(1)])
def test_the_third_attempt_may_succeed_and_records_count_once(jobs, fault):
    def flaky(n):
        if n == 14_999 and ad.context().attempt < 3:
            fault()
        return n

    assert ad.range(30_000, partitions=2).map(flaky).collect() == list(range(30_000))
    (stats,) = jobs()
    assert stats["attempts"] == stats["vertices"] + 2


def test_a_reader_of_a_shuffle_runs_again_without_its_writers(jobs):
    counts = ad.range(100, partitions=4).count_by(lambda n: n % 5)
    flaky = counts.map(lambda pair: os._exit(1) if pair[0] == 0 and ad.context().attempt == 1 else pair)
    assert dict(flaky.collect()) == dict.fromkeys(range(5), 20)
    assert jobs()[0]["attempts"] == jobs()[0]["vertices"] + 1


def test_there_is_no_fourth_attempt(tmp_path):
    assert "after 3 attempts" in str(failure_of(ONE.map(lambda n: sign(tmp_path) or 1 / n)))
    assert len(signatures(tmp_path)) == 3


def test_a_retry_starts_from_the_captured_values():
    seen = set()

    def is_new(n):
        fresh = n not in seen
        seen.add(n)
        return 1 / 0 if n == 2 and ad.context().attempt < 3 else fresh

    assert ad.range(3, partitions=1).filter(is_new).collect() == [0, 1, 2]


@pytest.mark.parametrize(
    ("die", "said"),
    [
        (lambda: os._exit(9), "exited with status 9"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL, as the system does when memory runs out"),
        (crash, "SIGSEGV"),
    ],
)
def test_a_worker_that_keeps_dying_fails_the_job_but_not_the_cluster(die, said):
    def deadly(_):
        die()

    message = str(failure_of(ONE.map(deadly)))
    assert said in message
    assert "deadly" in message
    assert ad.range(10).sum() == 45


def test_a_worker_killed_while_idle_is_replaced():
    with ad.local(workers=1):
        worker = ONE.map(lambda _: os.getpid()).first()
        os.kill(worker, signal.SIGKILL)
        wait_until_gone([worker])
        assert ad.range(10).sum() == 45


def test_the_message_names_the_step_and_shows_only_the_users_frames(tmp_path):
    script = """
        def parse(text):
            return int(text)
        def load(text):
            try:
                return parse(text)
            except ValueError as error:
                raise LookupError("no such row") from error
        ad.from_iterable(["1", "x"]).map(str.strip).map(load).filter(bool).sum()
    """
    said = run_script(tmp_path, script, status=1).stderr
    assert said.startswith("adryad: JobFailed: map(load at job.py:5) failed after 3 attempts")
    for part in (
        "line 4, in parse",
        "return int(text)",
        "ValueError: invalid literal",
        "LookupError: no such",
    ):
        assert said.count(part) == 1
    assert all("job.py" in line for line in said.splitlines() if line.lstrip().startswith("File"))


def culprit(*_):
    raise KeyError("mine")


def lazy_culprit(_):
    yield 1
    raise KeyError("mine")


@pytest.mark.parametrize(
    ("step", "build"),
    [
        ("map", lambda ds: ds.map(culprit).filter(bool)),
        ("filter", lambda ds: ds.filter(culprit).map(str)),
        ("flat_map", lambda ds: ds.flat_map(lazy_culprit).map(str)),
        ("flat_map", lambda ds: ds.flat_map(lazy_culprit).count_by()),
        ("count_by", lambda ds: ds.count_by(culprit)),
        ("reduce", lambda ds: ds.group_by(bool).reduce(culprit)),
    ],
)
def test_the_step_at_fault_is_named_among_fused_ones(step, build):
    error = failure_of(build(ad.range(4, partitions=1).map(abs)))
    heading = str(error).splitlines()[0]
    assert f"{step}(" in heading
    assert "culprit" in heading
    assert "abs" not in heading
    assert (type(error.__cause__), error.__cause__.args) == (KeyError, ("mine",))


@pytest.mark.parametrize(
    "raised",
    [
        FileNotFoundError(2, "No such file", "name.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("Expecting value", "{", 1),
        ExceptionGroup("several", [ValueError(1)]),
        ValueError("a lone surrogate: \udcff"),
        SystemExit(0),
        KeyboardInterrupt(),
        GeneratorExit(),
        asyncio.CancelledError(),
        StopIteration(5),
        StopAsyncIteration(),
    ],
    ids=lambda raised: type(raised).__name__,
)
def test_the_cause_is_the_users_own_exception(raised):
    kind, arguments = raised.__reduce__()[:2]  # Importing Dask changes how exceptions are pickled.
    cause = failure_of(ONE.map(lambda _: throw(kind(*arguments)))).__cause__
    assert (type(cause), str(cause)) == (type(raised), str(raised))


@pytest.mark.parametrize(
    "build",
    [
        lambda ds, f: ds.filter(f),
        lambda ds, f: ds.flat_map(f),
        lambda ds, f: ds.count_by(f),
        lambda ds, f: ds.group_by(f).reduce(max),
        lambda ds, f: ds.group_by(bool, value=f).reduce(max),
        lambda ds, f: ds.group_by(bool).reduce(f),
        lambda ds, f: ds.sort(f),
        lambda ds, f: ds.distinct(f),
    ],
)
def test_stop_iteration_never_drops_records_quietly(build):
    error = failure_of(build(ad.range(4, partitions=1), lambda *_: next(iter(()))))
    assert type(error.__cause__) is StopIteration


def test_sys_exit_in_a_function_is_a_failure_not_the_scripts_exit(tmp_path):
    done = run_script(tmp_path, "import sys; ad.range(1).map(sys.exit).count()", status=1)
    assert "SystemExit" in done.stderr


def test_an_exception_that_cannot_travel_has_a_stand_in():
    class Stuck(Exception):
        def __init__(self):
            super().__init__("held: fast")
            self.lock = threading.Lock()

    cause = failure_of(ONE.map(lambda _: throw(Stuck()))).__cause__
    assert isinstance(cause, ad.RemoteError)
    assert (type(cause).__name__, str(cause)) == ("Stuck", "held: fast")
    assert "in throw" in cause.traceback


def test_an_exception_that_cannot_be_printed():
    class Mute(Exception):
        def __str__(self):
            sys.exit("no comment")

    error = failure_of(ONE.map(lambda _: throw(Mute())))
    assert type(error.__cause__).__name__ == "Mute"


def test_an_exception_that_shows_an_address_still_travels():
    cause = failure_of(ONE.map(lambda _: {}[object()])).__cause__
    assert type(cause) is KeyError


def test_a_huge_message_is_cut_but_the_cause_is_whole():
    error = failure_of(ONE.map(lambda _: throw(ValueError("x" * 10**6))))
    assert len(str(error)) < 50_000
    assert error.__cause__.args == ("x" * 10**6,)


def test_endless_recursion():
    def down(n):
        return down(n + 1)

    assert type(failure_of(ONE.map(down)).__cause__) is RecursionError


def test_a_record_that_cannot_travel_is_not_retried(jobs):
    assert "generator" in str(failure_of(ONE.map(lambda n: (n for _ in "ab"))))
    assert jobs()[0]["attempts"] == 1


def test_a_failure_past_what_take_needs_does_not_count():
    assert ad.range(8, partitions=4).map(lambda n: 1 // (5 - n)).take(3) == [0, 0, 0]


def test_a_python_that_cannot_start_fails_the_job(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with ad.local(workers=1):
        assert "exited with status 1" in str(failure_of(ONE))


def test_a_vanished_scratch_folder_is_made_again(tmp_path):
    with ad.local(workers=1, scratch=tmp_path):
        next(tmp_path.iterdir()).rmdir()
        assert ad.range(3).collect() == [0, 1, 2]


def test_a_folder_that_takes_the_place_of_scratch_is_not_used(tmp_path):
    with ad.local(workers=1, scratch=tmp_path):
        (folder := next(tmp_path.iterdir())).rmdir()
        folder.mkdir()
        with pytest.raises(ad.JobFailed, match="cannot be made again"):
            ad.range(3).collect()
        assert not list(folder.iterdir())
