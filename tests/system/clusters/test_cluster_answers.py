"""Queries and graphs give plain Python's answer on daemons that share no scratch."""

import json
import os

import pytest
from test_random_queries import check

import adryad as ad


@pytest.fixture(scope="module")
def stats_file(tmp_path_factory):
    return tmp_path_factory.mktemp("daemons") / "stats.json"


@pytest.fixture(scope="module", autouse=True)
def two_daemons(cluster, stats_file):
    with ad.local(workers=2, daemons=2, stats=stats_file):
        yield


def test_random_chains_equal_plain_python():
    for seed in range(9000, 9030):
        check(seed)


@ad.program
async def numbers(inputs):
    yield os.getppid()
    yield ad.Batch(range(200_000))


@pytest.mark.parametrize("transport", ["tcp", "shm"])
@pytest.mark.parametrize("wanted", [200_000, 3])
async def test_a_pipe_joins_two_daemons(transport, wanted, stats_file):
    @ad.program
    async def total(inputs):
        found = []
        async for n in inputs:
            found.append(n)
            if len(found) > wanted:
                break
        yield found[0] != os.getppid(), sum(found[1:])

    assert (await ad.run_graph(numbers.via(transport) | total)).records == [(True, sum(range(wanted)))]
    assert json.loads(stats_file.read_text())[-1]["remote_bytes"] > 0


def test_a_shuffle_a_broadcast_and_positions_with_many_frames(stats_file):
    keys = [n * 7919 % 100_003 for n in range(100_000)]
    ordered = ad.range(100_000, partitions=5).map(lambda n: n * 7919 % 100_003).sort()
    assert (
        ordered.enumerate().skip(40_000).limit(30_000).collect()
        == list(enumerate(sorted(keys)))[40_000:70_000]
    )
    assert json.loads(stats_file.read_text())[-1]["remote_bytes"] > 0
    assert list(ordered) == sorted(keys)
    small = ad.range(0, 100_003, 10, partitions=3)
    assert ordered.join(small, None, how="semi", broadcast=True).count() == sum(n % 10 == 0 for n in keys)


def test_a_loop_reads_persisted_records():
    steps = ad.range(20, partitions=4).map(lambda n: (n, n // 2)).persist()
    start = ad.range(20, partitions=3).map(lambda n: (n, n))

    def halve(pairs):
        return pairs.join(steps, 1, 0).map(lambda pair: (pair[0][0], pair[1][1]))

    ended = ad.iterate(start, halve, rounds=10, until=lambda _, after: after.sum(1) == 0)
    assert ended.sort().collect() == [(n, 0) for n in range(20)]


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "table"])
def test_what_is_written_is_read_back(format, tmp_path):
    rows = [{"name": f"n{n}", "kind": f"k{n % 3}"} for n in range(100)]
    getattr(ad.from_iterable(rows, partitions=4), f"write_{format}")(tmp_path / "out")
    assert getattr(ad, f"read_{format}")(tmp_path / "out").collect() == rows
    assert os.listdir(tmp_path) == ["out"]
