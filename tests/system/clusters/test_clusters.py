"""Choosing a cluster, and running, sharing and cancelling jobs on it."""

import asyncio
import contextlib
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    PYTHON,
    eventually,
    files_in,
    hang,
    meet,
    run_script,
    sign,
    signatures,
    wait_for_workers,
    wait_until_gone,
)

import adryad as ad


def cluster_name():
    return ad.range(1).map(lambda _: os.getpid()).first()


async def test_blocking_actions_work_inside_a_running_loop():
    assert ad.range(10).sum() == 45
    assert list(ad.range(3)) == [0, 1, 2]


async def test_later_runs_only_when_awaited_and_afresh_each_time(tmp_path, jobs):
    action = ad.range(1).map(lambda _: sign(tmp_path)).later.count()
    assert jobs() == []
    assert (await action, await action) == (1, 1)
    assert len(signatures(tmp_path)) == len(jobs()) == 2


async def test_awaiting_leaves_the_loop_free(tmp_path):
    waiting = ad.range(1).map(lambda _: eventually((tmp_path / "go").exists)).later.collect()
    task = asyncio.ensure_future(waiting)
    await asyncio.sleep(0)
    (tmp_path / "go").touch()
    assert await task == [True]


async def test_several_actions_are_one_job(jobs):
    numbers = ad.range(10)
    assert await ad.together(numbers.later.count(), numbers.later.sum()) == (10, 45)
    assert ad.run(numbers.later.min(), numbers.later.take(2)) == (0, [0, 1])
    assert len(jobs()) == 2


async def test_cancelling_an_await_stops_the_job(tmp_path):
    task = asyncio.ensure_future(ad.range(50).map(lambda _: hang(tmp_path)).later.count())
    stuck = await asyncio.to_thread(wait_for_workers, tmp_path, 2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_until_gone(stuck)
    assert await ad.range(10).later.sum() == 45
    assert len(signatures(tmp_path)) == 2


def stuck_after_the_first(folder):
    return ad.range(2, partitions=2).map(lambda n: hang(folder) if n else wait_for_workers(folder))


def test_leaving_a_loop_stops_the_job(tmp_path):
    for stuck in stuck_after_the_first(tmp_path):  # noqa: B007
        break
    wait_until_gone(stuck)
    assert ad.range(10).sum() == 45


async def test_leaving_an_async_loop_stops_the_job(tmp_path):
    async for stuck in stuck_after_the_first(tmp_path):  # noqa: B007
        break
    await asyncio.to_thread(wait_until_gone, stuck)


def test_iteration_runs_only_a_little_ahead(tmp_path):
    records = iter(ad.range(200, partitions=200).map(lambda n: sign(tmp_path) or n))
    assert next(records) == 0
    assert ad.range(100, partitions=100).count() == 100
    assert len(signatures(tmp_path)) < 20
    assert list(records) == list(range(1, 200))


def test_actions_and_iterations_nest():
    sums = [(n, ad.range(n).sum()) for n, _ in zip(ad.range(4), ad.range(100), strict=False)]
    assert sums == [(n, sum(range(n))) for n in range(4)]


async def test_jobs_run_side_by_side(tmp_path):
    one = ad.range(1).map(lambda _: meet(tmp_path))
    assert len(set(await asyncio.gather(one.later.first(), one.later.first()))) == 2


async def test_one_jobs_failure_leaves_the_others_alone():
    actions = [ad.range(20).map(lambda n, k=k: n // k).later.sum() for k in range(8)]
    failed, *sums = await asyncio.gather(*actions, return_exceptions=True)
    assert isinstance(failed, ad.JobFailed)
    assert sums == [sum(n // k for n in range(20)) for k in range(1, 8)]


def test_threads_share_the_default_cluster(jobs):
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda k: ad.range(100).map(lambda n: n * k).sum(), range(16)))
    assert sums == [4950 * k for k in range(16)]
    assert len(jobs()) == 16


@pytest.mark.parametrize("source", ["range", "from_iterable", "read_text"])
def test_a_short_input_uses_every_worker(tmp_path, source):
    (tmp_path / "lines").write_text("a\nb\nc\nd\n")
    argument = {"range": 2, "from_iterable": "ab", "read_text": tmp_path / "lines"}[source]
    assert len(set(getattr(ad, source)(argument).map(lambda _: meet(tmp_path)).collect())) == 2


def test_an_inner_block_holds_for_its_own_thread_and_ends_with_its_workers():
    with ad.local(workers=1):
        outer = cluster_name()
        with ad.local(workers=1):
            inner = cluster_name()
            with ThreadPoolExecutor() as pool:
                assert pool.submit(cluster_name).result() not in (inner, outer)
        wait_until_gone([inner], 0)
        assert cluster_name() == outer != inner


async def test_each_task_has_its_own_block():
    both = asyncio.Barrier(2)

    async def in_a_block():
        async with ad.local(workers=1):
            before = cluster_name()
            await both.wait()
            assert cluster_name() == before
            return before

    assert len(set(await asyncio.gather(in_a_block(), in_a_block()))) == 2


def test_one_block_object_serves_several_threads():
    block, entered, left = ad.local(workers=1), threading.Event(), threading.Event()

    def second():
        with block:
            before = cluster_name()
            entered.set()
            left.wait()
            return cluster_name() == before

    with ThreadPoolExecutor() as pool:
        with block:
            same = pool.submit(second)
            entered.wait()
        left.set()
        assert same.result()


async def test_closing_a_block_fails_its_running_jobs(tmp_path):
    async with ad.local(workers=1):
        task = asyncio.ensure_future(ad.range(1).map(lambda _: hang(tmp_path)).later.count())
        await asyncio.to_thread(wait_for_workers, tmp_path)
    with pytest.raises(ad.JobFailed, match="closed"):
        await task


def test_an_iteration_that_outlives_its_block_fails_rather_than_ends():
    with ad.local(workers=1):
        records = iter(ad.range(100, partitions=100))
        next(records)
    with pytest.raises(ad.JobFailed, match="closed"):
        list(records)


def test_blocks_leave_no_descriptors_open():
    def descriptors_after_a_block():
        with ad.local(workers=1):
            ad.range(1).count()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after_a_block() >= descriptors_after_a_block()


def test_scratch_is_private_and_emptied_as_jobs_end(tmp_path):
    with ad.local(workers=2, scratch=tmp_path):
        (folder,) = tmp_path.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        counts = ad.range(1000).count_by(lambda n: n % 10)
        assert counts.map(lambda _: len(files_in(folder))).min() > 0
        counts.take(1)
        list(itertools.islice(counts, 1))
        with contextlib.suppress(ad.JobFailed):
            counts.map(lambda pair: 1 / pair[0]).collect()
        eventually(lambda: not files_in(folder))
    assert list(tmp_path.iterdir()) == []


def test_a_job_inside_a_job_is_refused():
    with pytest.raises(ad.JobFailed, match="inside a worker"):
        ad.range(1).map(lambda _: ad.range(1).count()).collect()


def test_a_function_may_run_an_event_loop_of_its_own():
    async def double(n):
        await asyncio.sleep(0)
        return 2 * n

    def twice(n):
        return asyncio.run(double(n))

    @ad.program
    async def relay(inputs):
        async for n in inputs:
            yield await asyncio.create_task(asyncio.sleep(0, n))

    numbers = ad.range(3, partitions=1)
    doubled = numbers.map(twice)
    assert doubled.collect() == doubled.limit(5).collect() == doubled.apply(list).collect() == [0, 2, 4]
    assert numbers.flat_map(lambda n: (twice(n) for _ in "ab")).sum() == 12
    assert numbers.map_batches(lambda batch: [twice(n) for n in batch]).collect() == [0, 2, 4]
    assert numbers.sort(lambda n: -twice(n)).collect() == [2, 1, 0]
    assert dict(numbers.count_by(twice)) == {0: 1, 2: 1, 4: 1}
    assert numbers.reduce(lambda a, b: a + twice(b) // 2) == 3
    assert numbers.group_by(bool).map_groups(lambda ns: twice(sum(ns))).sum(1) == 6
    for via in ("file", "shm"):
        fed = ad.from_graph(doubled.to_graph().via(via) | relay)
        assert fed.map(twice).collect() == [0, 4, 8]
    assert ad.from_graph(ad.encapsulate(doubled.to_graph() | relay)).map(twice).collect() == [0, 4, 8]


def test_a_module_may_run_an_event_loop_as_it_is_imported(tmp_path):
    (tmp_path / "client.py").write_text(
        "import asyncio\nasyncio.run(asyncio.sleep(0))\ndef work(n): return n + 1\n"
    )
    assert run_script(tmp_path, "import client; print(ad.range(3).map(client.work).sum())").stdout == "6\n"


def test_a_forked_child_gets_a_cluster_of_its_own(tmp_path):
    script = """
        import os, sys
        print(ad.range(3).count(), flush=True)
        if not os.fork():
            print(ad.range(4).count())
            sys.exit()
        os.wait()
        print(ad.range(5).count())
    """
    assert run_script(tmp_path, script, command=PYTHON).stdout == "3\n4\n5\n"
    assert list((tmp_path / "scratch").iterdir()) == []
