"""Vertices joined by pipes, and graphs at the limits of the machine."""

import asyncio
import os
import random
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

import adryad as ad

MIB = 1 << 20
pipes = pytest.mark.parametrize("pipe", ["tcp", "shm"])


async def appears(path):
    while not path.exists():
        await asyncio.sleep(0.002)


@ad.program
async def blobs(inputs, mebibytes):
    for n in range(mebibytes * 4):
        yield bytes([n % 256]) * (MIB // 4)


@ad.program
async def relay(inputs):
    async for record in inputs:
        yield record


@ad.program
async def first_bytes(inputs):
    yield [blob[0] async for blob in inputs]


@pipes
async def test_records_arrive_while_the_producer_runs(pipe, tmp_path):
    @ad.program
    async def ask(inputs):
        for n in range(10):
            yield n
            await appears(tmp_path / str(n))

    @ad.program
    async def answer(inputs):
        async for n in inputs:
            (tmp_path / str(n)).touch()
            yield n

    assert (await ad.run_graph(ask.via(pipe) | answer)).records == list(range(10))


@pipes
async def test_merged_reads_in_arrival_order(pipe, tmp_path):
    @ad.program
    async def take_turns(inputs):
        for n in range(1 - ad.context().index, 8, 2):
            if n:
                await appears(tmp_path / str(n - 1))
            yield n

    @ad.program
    async def note(inputs):
        async for n in inputs.merged():
            (tmp_path / str(n)).touch()
            yield n

    with ad.local(workers=3):
        assert (await ad.run_graph((take_turns * 2).via(pipe) >> note)).records == list(range(8))


@pipes
@pytest.mark.parametrize("size", [10_000, 2 * MIB])
async def test_a_slow_reader_holds_the_writer_back_by_bytes(pipe, size, tmp_path):
    progress, records = tmp_path / "progress", 128 * MIB // size

    @ad.program
    async def fast(inputs):
        with open(progress, "wb", buffering=0) as file:
            for _ in range(records):
                file.write(b".")
                yield bytes(size)

    @ad.program
    async def slow(inputs):
        read = lead = 0
        async for batch in inputs.batches():
            await asyncio.sleep(0.002)
            read += len(batch)
            lead = max(lead, progress.stat().st_size - read)
        yield read, lead * size

    result = await ad.run_graph(fast.via(pipe) | slow)
    ((read, lead),) = result.records
    assert (read, result.stats["spilled_bytes"]) == (records, 0)
    assert lead < 64 * MIB


@pipes
async def test_a_pipe_that_would_deadlock_overflows_to_scratch(pipe):
    source = blobs.bind(mebibytes=64).via(pipe)
    with ad.local(workers=3):
        result = await ad.run_graph(ad.merge(source | relay.via(pipe) | first_bytes, source | first_bytes))
    assert result.records == [list(range(256)) * 2]
    assert result.stats["spilled_bytes"] > 0 and result.stats["attempts"] == 3


@pytest.mark.parametrize("pipe", [None, "tcp", "shm"])
async def test_a_reader_that_has_enough_stops_an_endless_writer(pipe):
    @ad.program
    async def endless(inputs):
        for n in count():
            yield n

    @ad.program
    async def head(inputs):
        yield [await anext(inputs) for _ in range(5)]

    result = await ad.run_graph((endless.via(pipe) if pipe else endless) | head)
    assert (result.records, result.stats["attempts"]) == ([[0, 1, 2, 3, 4]], 2 if pipe else 1)


@pipes
@pytest.mark.parametrize("victim", ["writer", "reader"])
@pytest.mark.parametrize("killed", [False, True])
async def test_a_gang_fails_and_starts_again_together(pipe, victim, killed):
    def trip(who, n):
        if (who, n, ad.context().attempt) == (victim, 20_000, 1):
            if killed:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("once")

    @ad.program
    async def writer(inputs):
        for n in range(50_000):
            trip("writer", n)
            yield n, ad.context().attempt

    @ad.program
    async def reader(inputs):
        async for n, attempt in inputs:
            trip("reader", n)
            yield n, attempt, ad.context().attempt

    assert (await ad.run_graph(writer.via(pipe) | reader)).records == [(n, 2, 2) for n in range(50_000)]


@pipes
async def test_a_failure_is_blamed_on_its_cause_and_not_on_the_broken_pipes(pipe):
    @ad.program
    async def broken(inputs):
        yield 1
        raise KeyError("mine")

    with ad.local(workers=3), pytest.raises(ad.JobFailed, match=r"^broken at") as failure:
        await ad.run_graph(broken.via(pipe) | relay.via(pipe) | relay * 1)
    assert isinstance(failure.value.__cause__, KeyError)


@pipes
async def test_cancelling_a_gang_frees_its_workers(pipe, tmp_path):
    @ad.program
    async def stuck(inputs):
        yield await anext(inputs)
        (tmp_path / "running").touch()
        await asyncio.Event().wait()

    job = asyncio.create_task(ad.run_graph(blobs.bind(mebibytes=1000).via(pipe) | stuck))
    await appears(tmp_path / "running")
    job.cancel()
    assert (await ad.run_graph(blobs.bind(mebibytes=1).via(pipe) | first_bytes)).records == [[0, 1, 2, 3]]


@pipes
async def test_a_gang_too_large_for_the_cluster_uses_files_and_says_so(pipe, capsys):
    result = await ad.run_graph((blobs.bind(mebibytes=1) * 2).via(pipe) >> first_bytes)
    assert result.records == [[0, 1, 2, 3] * 2]
    assert "use files instead: 3 vertices would have to run at once" in capsys.readouterr().err


@pipes
async def test_a_gang_that_waits_on_itself_uses_files_and_says_so(pipe, capsys):
    source = blobs.bind(mebibytes=1)
    graph = ad.merge(source.via(pipe) | first_bytes, source.via("file") | relay.via("file") | first_bytes)
    assert (await ad.run_graph(graph)).records == [[0, 1, 2, 3] * 2]
    assert "one waits for another through a file" in capsys.readouterr().err


def test_without_via_pipes_join_only_what_fits_the_workers():
    graph = blobs.bind(mebibytes=1) * 2 >> first_bytes
    assert graph.explain(workers=3).endswith("2 x shm")
    assert graph.explain(workers=2).endswith("2 x file")


@pytest.mark.timeout(20)
def test_a_gang_whose_outputs_are_far_apart_can_be_iterated():
    @ad.program
    async def one(inputs):
        yield 1

    source, first, last = one.bind().via("shm"), relay.bind(), relay.bind()
    with ad.local(workers=3):
        assert list(ad.from_graph(ad.merge(source | first, one * 60, source | last))) == [1] * 62


# Random graphs, against a sequential evaluator.


def behave(vertex, style, channels, ports):
    """What a vertex sends: (port, record) pairs, where None is every port."""
    if style == "head":
        channels = [channel[:3] for channel in channels]
    seen = [record for channel in channels for record in channel]
    digest = hash(tuple(sorted(seen) if style == "merged" else seen))
    rng = random.Random(hash((vertex, digest)))
    size, padding = rng.choice([(0, 0), (3, 0), (5000, 0), (60, 100_000)])
    targets = [None, *range(ports)]
    return [(rng.choice(targets), (digest + n, padding)) for n in range(size)] + [(None, (digest, 0))]


@ad.program
async def node(inputs, vertex, style):
    async def read(source, most=None):
        found = []
        async for number, padding in source:
            found.append((number, len(padding)))
            if len(found) == most:
                break
        return found

    if style == "merged":
        channels = [await read(inputs.merged())]
    elif style == "backwards":
        channels = [await read(each) for each in list(inputs)[::-1]][::-1]
    else:
        channels = [await read(each, 3 if style == "head" else None) for each in inputs]
    for port, (number, padding) in behave(vertex, style, channels, ad.context().outputs):
        record = number, bytes(padding)
        yield record if port is None else ad.To(port, record)


def random_graph(rng):
    size = rng.randint(2, 7)
    styles = [rng.choice(["ports", "backwards", "merged", "head"]) for _ in range(size)]
    edges = [(a, b) for b in range(size) for a in range(b) if rng.random() < 0.45]
    rng.shuffle(edges)
    nodes = [node.bind(vertex=vertex, style=style) for vertex, style in enumerate(styles)]
    nodes = [ad.encapsulate(each) if rng.random() < 0.15 else each for each in nodes]
    choices = rng.choice([[None], ["tcp", "shm"], [None, "file", "tcp", "shm"]])
    joined = [(nodes[a].via(via) if (via := rng.choice(choices)) else nodes[a]) | nodes[b] for a, b in edges]

    carried, results = {}, []
    for vertex, style in enumerate(styles):
        leaving = [edge for edge in edges if edge[0] == vertex]
        sent = behave(vertex, style, [carried[e] for e in edges if e[1] == vertex], len(leaving) or 1)
        for port, edge in enumerate(leaving):
            carried[edge] = [record for to, record in sent if to in (None, port)]
        if not leaving:
            results += [record for _, record in sent]
    return ad.merge(*nodes, *joined), results


@pytest.mark.parametrize("workers", [1, 2, 4])
async def test_random_graphs(workers):
    with ad.local(workers=workers, quiet=True):
        for seed in range(workers * 1000, workers * 1000 + int(os.environ.get("RANDOM_GRAPHS", 40))):
            graph, expected = random_graph(random.Random(seed))
            result = await ad.run_graph(graph)
            assert [(number, len(padding)) for number, padding in result.records] == expected, seed
            assert result.stats["attempts"] == result.stats["vertices"], seed


# Limits of the machine.

THROUGH_SHM = """
import asyncio, os, signal
import adryad as ad

@ad.program
async def writer(inputs):
    for n in range(100):
        if (n, ad.context().attempt) == (50, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        yield bytes(1 << 20)

@ad.program
async def reader(inputs):
    yield sum([len(blob) async for blob in inputs]) >> 20

with ad.local(workers=2):
    print(asyncio.run(ad.run_graph(writer.via("shm") | reader)).records, os.listdir("/dev/shm"))
"""


@pytest.mark.parametrize("options", ["size=4k", "ro"])
def test_a_tiny_or_useless_dev_shm_does_no_harm_and_stays_empty_after_a_kill(options):
    private = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not permitted")
    assert subprocess.check_output([*private, sys.executable, "-c", THROUGH_SHM], text=True) == "[100] []\n"


ALL_TO_ALL = """
import asyncio, resource, sys
import adryad as ad

size, files = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

@ad.program
async def scatter(inputs):
    index = ad.context().index
    for port in range(size):
        yield ad.To(port, (-index, port))

@ad.program
async def check(inputs):
    index = ad.context().index
    yield [pair async for pair in inputs.sorted()] == [(n, index) for n in range(1 - size, 1)]

with ad.local(workers=2):
    print(sum(asyncio.run(ad.run_graph(scatter * size >> check * size)).records))
"""


def test_all_to_all_with_more_channels_than_open_files():
    assert subprocess.check_output([sys.executable, "-c", ALL_TO_ALL, "150", "100"], text=True) == "150\n"
