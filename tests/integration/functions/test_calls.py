"""Async, slow and failing functions, and the limits on their calls."""

import asyncio
import ctypes
import os
import socket
import socketserver
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from cluster_support import Site
from support import LOCAL, PATIENCE, eventually, run, run_script

import adryad as ad


class Server(socketserver.ThreadingTCPServer):
    """Echoes a number, and keeps count. Numbers for which `holds` is true wait until it is not."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.seen, self.times, self.open, self.peak = [], [], 0, 0
        self.holds = lambda number: False
        self._changed = threading.Condition()
        address = self.server_address

        # Closures travel by value, so the workers need not import this module and pytest.
        async def ask(number):
            reader, writer = await asyncio.open_connection(*address)
            try:
                writer.write(b"%d" % number)
                return int(await reader.read())
            finally:
                writer.close()

        def ask_blocking(number):
            with socket.create_connection(address) as connection:
                connection.send(b"%d" % number)
                return int(connection.recv(20))

        self.ask, self.ask_blocking = ask, ask_blocking

    def finish_request(self, request, address):
        if not (number := request.recv(20)):
            return
        with self._changed:
            self.seen.append(int(number))
            self.times.append(time.monotonic())
            self.open += 1
            self.peak = max(self.peak, self.open)
            self._changed.notify_all()
        time.sleep(0.002)  # Long enough for calls to overlap.
        with self._changed:
            while self.holds(int(number)) and not self._has_hung_up(request):
                self._changed.wait(0.01)
            self.open -= 1
        request.send(number)

    @staticmethod
    def _has_hung_up(request):
        try:
            return not request.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def release(self):
        self.holds = lambda number: False


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.release()
        server.shutdown()


@pytest.fixture
def begin(server):
    """Call it with an action, for the function that waits for its result."""
    with ThreadPoolExecutor() as threads:

        def begin(action):
            future = threads.submit(copy_context().run, action)
            return lambda: future.result(PATIENCE)

        yield begin
        server.release()


def in_form(form, function):
    """The function and its keywords, for each way in which calls are made."""

    async def awaited(record):
        await asyncio.sleep(hash(repr(record)) % 3 / 1000)
        return function(record)

    return {
        "async": (awaited, {}),
        "threads": (function, {"concurrency": 5}),
        "plain": (function, {"workers": 2}),
    }[form]


forms = pytest.mark.parametrize("form", ["async", "threads", "plain"])


# Answers


@forms
def test_every_recordwise_step_keeps_order_when_chained(form):
    made = ad.range(100, partitions=3)
    for step, function in [
        ("filter", lambda n: n % 3),
        ("flat_map", lambda n: [n] * (n % 4)),
        ("map_batches", lambda ns: [ns[0], *ns[1:]]),
        ("map", lambda n: (n, n)),
        ("map_values", str),
    ]:
        function, options = in_form(form, function)
        made = getattr(made, step)(function, **options)
    assert made.collect() == [(n, str(n)) for n in range(100) if n % 3 for _ in range(n % 4)]


def test_async_generators_lambdas_and_searches():
    async def count_to(n):
        for each in range(n):
            yield each

    async def run_check(n):
        return n == 2

    def wait_for(coroutine):
        return asyncio.run(coroutine)

    def passes_on(n):
        return run_check(n)

    numbers = ad.range(4)
    assert numbers.flat_map(count_to).collect() == [0, 0, 1, 0, 1, 2]
    assert numbers.filter(lambda n: run_check(n + 1)).collect() == [1]
    assert numbers.filter(lambda n: asyncio.run(run_check(n))).collect() == [2]
    assert numbers.filter(lambda n: wait_for(run_check(n))).collect() == [2]
    assert numbers.filter(passes_on, retries=1).collect() == [2]
    assert (numbers.any(run_check), numbers.all(run_check)) == (True, False)
    assert (ad.range(2).any(run_check), ad.range(2, 3).all(run_check)) == (False, True)


@pytest.mark.parametrize("function", ["ask", "ask_blocking"])
def test_a_slow_call_does_not_stall_those_behind_it(server, function):
    server.holds = lambda number: number == 0 and len(server.seen) < 100
    made = ad.range(100, partitions=1).map(getattr(server, function), concurrency=4)
    assert made.collect() == list(range(100))


def test_results_behind_a_slow_call_stay_within_memory():
    started = []

    async def large(n):
        started.append(n)
        if n == 0:
            before = 0
            while before < (before := len(started)):
                await asyncio.sleep(0.1)
            return before
        return bytes(1 << 20)

    with ad.local(workers=1, memory="64MiB"):
        sizes = ad.range(600, partitions=1).map(large, concurrency=4).filter(lambda r: type(r) is int)
        (ahead,) = sizes.collect()
    assert ahead <= 64


def test_mypy_follows_an_async_map(tmp_path, pytestconfig):
    (tmp_path / "typed.py").write_text(
        "from typing import assert_type\n"
        "import adryad as ad\n"
        "async def name(n: int) -> str: return str(n)\n"
        "assert_type(ad.range(3).map(name, concurrency=2, retries=ad.Retry(2)).collect(), list[str])\n"
    )
    command = sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", "typed.py"
    assert "Success" in run(tmp_path, *command, env={"MYPYPATH": str(pytestconfig.rootpath)}).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurency": 2}, "no keyword `concurency`"),
        ({"concurrency": 0}, "`concurrency`"),
        ({"concurrency": 1.5}, "`concurrency`"),
        ({"rate": float("nan")}, "`rate`"),
        ({"timeout": "5"}, "`timeout`"),
        ({"retries": -1}, "`retries`"),
        ({"workers": 0}, "`workers`"),
        ({"gpus": 0.5}, "`gpus`"),
        ({"on_error": "skip"}, "Quarantine"),
    ],
)
def test_bad_keywords_are_refused_at_once(options, message):
    with pytest.raises(ad.UsageError, match=message):
        ad.range(1).map(str, **options)


def test_huge_limits_are_no_limits():
    assert ad.range(2).map(str, timeout=1e30).map(int, concurrency=10**30).collect() == [0, 1]


# Limits


@pytest.mark.parametrize(("function", "limit"), [("ask", 1), ("ask", 7), ("ask_blocking", 3)])
def test_concurrency_is_reached_and_never_passed(server, function, limit):
    server.holds = lambda number: server.peak < limit
    made = ad.range(60, partitions=4).map(getattr(server, function), concurrency=limit)
    assert made.collect() == list(range(60))
    assert server.peak == limit
    assert sorted(server.seen) == list(range(60))


def test_jobs_side_by_side_share_a_steps_limit(server, begin):
    made = ad.range(40).map(server.ask, concurrency=1)
    assert [each() for each in [begin(made.count), begin(made.count)]] == [40, 40]
    assert server.peak == 1


def test_an_idle_workers_share_goes_to_a_busy_one(server, begin):
    server.holds = lambda number: True
    numbers = ad.range(200, partitions=2).filter(lambda n: n == 0 or n >= 100)
    result = begin(numbers.map(server.ask, concurrency=20).count)
    eventually(lambda: server.open >= 17 and 0 in server.seen)
    server.release()
    assert result() == 101
    assert server.peak <= 20


def failing_once(ask):
    failed = set()

    async def flaky(number):
        await ask(number)
        if number not in failed:
            failed.add(number)
            raise ConnectionError
        return number

    return flaky


def test_the_rate_counts_retries(server):
    began = time.monotonic()
    made = ad.range(40, partitions=4).map(failing_once(server.ask), rate=100, retries=ad.Retry(1, backoff=0))
    assert made.collect() == list(range(40))
    assert len(server.seen) == 80
    # Load can delay calls and so bunch them, but never bring one forward.
    assert all(when - began >= (place - 1) / 100 for place, when in enumerate(server.times))


def test_limits_hold_as_daemons_come_and_go_and_the_manager_restarts(tmp_path, monkeypatch, server, begin):
    def go_on_for(calls):
        enough = len(server.seen) + calls
        server.holds = lambda number: len(server.seen) > enough
        eventually(lambda: len(server.seen) > enough)

    monkeypatch.setenv("ADRYAD_TOKEN", os.urandom(16).hex())
    with Site(tmp_path) as site:
        site.start_manager("--state", tmp_path / "state")
        first, _ = site.start_daemon("a"), site.start_daemon("b")
        made = ad.range(90, partitions=6).map(
            failing_once(server.ask), concurrency=4, rate=150, retries=ad.Retry(1, backoff=0)
        )
        with ad.connect(site.address):
            began = time.monotonic()
            result = begin(made.collect)
            go_on_for(20)
            first.process.kill()
            site.start_daemon("c")
            go_on_for(20)
            site.manager.process.kill()
            site.manager.process.wait()
            site.start_manager("--state", tmp_path / "state")
            server.release()
            assert result() == list(range(90))
    assert server.peak <= 4
    assert all(when - began >= (place - 20) / 150 for place, when in enumerate(server.times))


def test_a_loop_that_is_left_costs_only_the_partitions_read_ahead(server):
    assert next(iter(ad.range(1000, partitions=100).map(server.ask))) == 0
    assert len(server.seen) <= 200


@pytest.mark.parametrize(
    ("action", "most"),
    [
        (lambda made: made.take(5), 5),
        (lambda made: made.first(), 1),
        (lambda made: made.show(3), 4),
        (lambda made: made.filter(lambda n: n % 2).take(5), 60),
        (lambda made: made.any(lambda n: n == 3), 300),
    ],
)
def test_looking_at_a_few_records_makes_few_calls(server, action, most):
    action(ad.range(6000).map(server.ask))
    assert 0 < len(server.seen) <= most


# Retries and timeouts


@forms
def test_each_try_gets_the_record_as_it_was(form):
    tries = Counter()

    def flaky(row):
        tries[n := row.pop("n")] += 1
        if tries[n] < 3:
            raise ConnectionError
        return n

    function, options = in_form(form, flaky)
    rows = ad.from_iterable([{"n": n} for n in range(5)])
    assert rows.map(function, retries=ad.Retry(2, backoff=0), **options).collect() == list(range(5))


def test_a_filter_changes_its_record_with_retries_as_without():
    rows = ad.from_iterable([{"n": 1}])
    assert rows.filter(lambda row: row.pop("n"), retries=1).collect() == [{}]


@forms
def test_retries_go_by_type_and_back_off(tmp_path, server, form):
    ask = server.ask_blocking

    def fail(n):
        raise (ConnectionError, KeyError)[ask(n)]

    function, options = in_form(form, fail)
    retry, bad = ad.Retry(2, on=OSError, backoff=0.04), ad.Quarantine(tmp_path / "bad")
    assert ad.range(2).map(function, retries=retry, on_error=bad, **options).count() == 0
    assert Counter(server.seen) == {0: 3, 1: 1}
    first, second, third = (when for n, when in zip(server.seen, server.times, strict=True) if n == 0)
    assert second - first >= 0.018
    assert third - second >= 0.038


@forms
@pytest.mark.parametrize("error", [asyncio.CancelledError, StopIteration, SystemExit])
def test_exceptions_that_mean_something_to_python_fail_the_job(form, error):
    def fail(n):
        if n == 2:
            raise error
        return n

    function, options = in_form(form, fail)
    with pytest.raises(ad.JobFailed, match=error.__name__):
        ad.range(5, partitions=1).map(function, **options).collect()


def test_a_call_whose_own_task_was_cancelled_is_tried_again():
    tried = []

    async def flaky(n):
        tried.append(task := asyncio.create_task(asyncio.sleep(0, n)))
        if len(tried) == 1:
            task.cancel()
        return await task, ad.context().attempt

    assert ad.range(1).map(flaky, retries=1).collect() == [(0, 1)]


def stuck_function(way):
    async def awaiting(n):
        await asyncio.sleep(1000 * n)
        return n

    def spinning(n):
        while n:
            pass
        return n

    def native(n):
        library = ctypes.PyDLL(None) if way == "with the GIL" else ctypes.CDLL(None)
        mutex = ctypes.create_string_buffer(64)
        for _ in range(1 + n):
            library.pthread_mutex_lock(mutex)  # No signal ends the second.
        return n

    return {"async": awaiting, "python": spinning}.get(way, native)


@pytest.mark.parametrize(
    ("way", "concurrency"),
    [
        ("async", None),
        ("python", None),
        ("python", 2),
        ("without the GIL", None),
        ("without the GIL", 2),
        ("with the GIL", 2),
    ],
)
def test_a_timeout_ends_a_stuck_call(tmp_path, way, concurrency):
    bad = tmp_path / "bad"
    made = ad.range(1, 2).map(
        stuck_function(way), timeout=0.1, concurrency=concurrency, on_error=ad.Quarantine(bad)
    )
    assert made.collect() == []
    assert "TimeoutError: the call took more than its timeout of 0.1 s" in bad.read_text()


def test_a_timeout_without_a_quarantine_names_the_record():
    with pytest.raises(ad.JobFailed, match="The record was 7") as caught:
        ad.range(7, 8).map(stuck_function("async"), timeout=0.02).collect()
    assert isinstance(caught.value.__cause__, TimeoutError)


# What a worker keeps


@forms
def test_per_worker_runs_once_for_each_process_and_arguments(form):
    @ad.per_worker
    def token(name, size=8):
        time.sleep(0.01)  # Long enough for other threads to ask too.
        return os.urandom(size)

    function, options = in_form(form, lambda n: (os.getpid(), n % 2, token(n % 2), token(size=8, name=n % 2)))
    made = ad.range(40, partitions=4).map(function, **options)
    found = set(made.collect() + made.collect())
    assert len(found) == len({each[:2] for each in found}) == len({each[2] for each in found})
    assert all(one == other for *_, one, other in found)


def test_per_worker_tries_again_after_a_failure():
    tries = []

    @ad.per_worker
    async def client():
        tries.append(None)
        await asyncio.sleep(0.001)
        if len(tries) == 1:
            raise ConnectionError
        return len(tries)

    async def use(n):
        return await client()

    assert ad.range(9, partitions=1).map(use, retries=ad.Retry(1, backoff=0)).collect() == [2] * 9


@pytest.mark.parametrize("options", [(), ("--daemons", 2)])
def test_per_worker_cleans_up_at_the_end_the_latest_first(tmp_path, options):
    (tmp_path / "models.py").write_text(
        "import adryad as ad\n"
        "def note(text):\n"
        "    with open('diary', 'a') as file: print(text, file=file)\n"
        "@ad.per_worker\n"
        "def model():\n"
        "    note('load'); yield 2; note('unload')\n"
    )
    script = """
        from models import model, note

        @ad.per_worker
        async def session():
            note("open"); yield model(); note("close")

        async def use(n):
            return n * await session()

        print(ad.range(40, partitions=4).map(use, workers=1).sum())
    """
    assert run_script(tmp_path, script, command=(*LOCAL, *options)).stdout == "1560\n"
    assert (tmp_path / "diary").read_text().split() == ["open", "load", "close", "unload"]


def test_calls_that_a_take_cuts_short_do_not_cost_the_worker(server):
    server.holds = lambda number: number > 1
    ask = server.ask_blocking
    made = ad.range(50, partitions=1).flat_map(lambda n: [os.getpid()] * (1 + ask(n)), concurrency=4)
    with ad.local(workers=1):
        assert made.take(1) == made.take(1)


def test_workers_limits_the_processes_over_several_jobs():
    made = ad.range(8, partitions=8).map(lambda _: os.getpid(), workers=1)
    assert len({pid for _ in range(3) for pid in made.collect()}) == 1


@pytest.mark.parametrize("daemons", [None, 2])
def test_a_worker_sees_only_its_own_gpus(daemons):
    def visible(_):
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with ad.local(workers=2, gpus="3,5", daemons=daemons):
        numbers = ad.range(8, partitions=8)
        assert {names for _, names in numbers.map(visible).collect()} == {""}
        seen = set(numbers.map(visible, gpus=1).collect())
        assert len({names for _, names in seen}) == len(seen)
        assert {names for _, names in seen} <= {"3", "5"}
        if not daemons:
            assert {names for _, names in numbers.map(visible, gpus=2).collect()} == {"3,5"}


def test_a_step_that_needs_more_gpus_than_are_offered_says_so():
    with pytest.raises(ad.JobFailed, match="--gpus"):
        ad.range(1).map(str, gpus=99).collect()


def test_native_thread_pools_share_the_cores():
    (threads,) = ad.range(1).map(lambda _: int(os.environ["OMP_NUM_THREADS"])).collect()
    assert threads <= int(os.environ.get("OMP_NUM_THREADS") or max(1, len(os.sched_getaffinity(0)) // 2))
