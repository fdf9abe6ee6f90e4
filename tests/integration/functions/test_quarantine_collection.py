"""The way of quarantined records from the workers' scratch to the file."""

import json
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from cluster_support import Site
from support import PATIENCE, eventually, files_in

import adryad as ad
from adryad.client import collecting


def records(path):
    with open(path) as file:
        return [json.loads(line)["record"] for line in file]


def test_neither_the_script_nor_its_manager_holds_them(tmp_path):
    bad, scratch = tmp_path / "bad.jsonl", tmp_path / "scratch"
    noise = ad.range(1500, partitions=3).map(lambda n: f"{n} {os.urandom(8000).hex()}")
    numbers = noise.map(int, on_error=ad.Quarantine(bad))
    with ad.local(workers=2, scratch=scratch):
        ad.range(1).map(str, on_error=ad.Quarantine(bad)).count()
        tracemalloc.start()
        try:
            assert [numbers.count(), numbers.count()] == [0, 0]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        eventually(lambda: not files_in(scratch))
    # The records are random, so those of the second action are new.
    assert [int(each.split()[0]) for each in records(bad)] == [*range(1500)] * 2
    assert peak < bad.stat().st_size / 10


def test_a_checkpoint_brings_them_back(tmp_path):
    bad, stats = tmp_path / "bad.jsonl", tmp_path / "stats.json"
    for _ in range(2):
        bad.unlink(missing_ok=True)
        with ad.local(workers=1, checkpoint=tmp_path / "kept", stats=stats):
            ad.from_iterable("1x2y", partitions=2).map(int, on_error=ad.Quarantine(bad)).collect()
    assert json.loads(stats.read_text())[-1]["reused"] == 2
    assert records(bad) == ["x", "y"] * 2  # Each run had a step of its own.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        Site(tmp_path_factory.mktemp("site"), ADRYAD_TOKEN="a token") as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("ADRYAD_TOKEN", "a token")
        site.start_manager("--dashboard-at", "off")
        site.start_daemon("a")
        yield site


@pytest.mark.parametrize("partitions", [1, 3])
def test_on_a_cluster_those_over_the_limit_can_be_read(site, tmp_path, partitions):
    bad = ad.Quarantine(tmp_path / "bad.jsonl", limit=2)
    with ad.connect(site.address), pytest.raises(ad.JobFailed, match="limit of 2"):
        ad.from_iterable("abc", partitions=partitions).map(int, on_error=bad).count()
    assert records(bad.path) == list("abc")


def test_a_file_that_is_lost_before_the_script_has_it_is_made_again(site, tmp_path, monkeypatch):
    read_frames, lost = collecting.read_frames, []

    def lose_the_first(part, *rest):
        if not lost:
            lost.append(os.remove(part.address))
        return read_frames(part, *rest)

    monkeypatch.setattr(collecting, "read_frames", lose_the_first)
    bad = ad.Quarantine(tmp_path / "bad.jsonl")
    with ad.connect(site.address):
        assert ad.from_iterable("1x2y", partitions=2).map(int, on_error=bad).collect() == [1, 2]
    assert (len(lost), records(bad.path)) == (1, ["x", "y"])


def test_a_daemons_death_neither_loses_nor_repeats_collected_records(site, tmp_path):
    bad, calls, gate = ad.Quarantine(tmp_path / "bad.jsonl"), tmp_path / "calls", tmp_path / "gate"

    def parse(text):
        with open(calls, "a") as file:
            file.write(text)
        if text == "2" and not gate.exists():
            gate.touch()
            os.read(os.pipe()[0], 1)
        return int(text)

    with Site(tmp_path, ADRYAD_TOKEN="a token") as own, ThreadPoolExecutor() as threads:
        own.start_manager("--dashboard-at", "off")
        first = own.start_daemon("a")
        with ad.connect(own.address):
            numbers = ad.from_iterable("1x2y", partitions=2).map(parse, on_error=bad)
            result = threads.submit(copy_context().run, numbers.collect)
            eventually(
                lambda: gate.exists() and not list(first.folder.glob("scratch/*/[0-9]*-*"))
            )  # All is read.
            first.process.kill()
            own.start_daemon("b")
            assert result.result(PATIENCE) == [1, 2]
    assert (records(bad.path), calls.read_text()) == (["x", "y"], "1x22y")
