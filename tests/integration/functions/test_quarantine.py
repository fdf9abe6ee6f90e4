"""Records that fail, or that kill their worker."""

import asyncio
import ctypes
import gzip
import json
import os
import resource
from dataclasses import dataclass

import pytest
from support import run_script

import adryad as ad
from adryad.manager.faults import suspects
from adryad.wire.messages import Failure, Suspect

MODES = [{}, {"concurrency": 4}]


@pytest.fixture
def bad(tmp_path):
    return tmp_path / "bad.jsonl"


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def records(path):
    return [each["record"] for each in entries(path)]


def places(path):
    return [(os.path.basename(each["source"]["file"]), each["source"]["line"]) for each in entries(path)]


def crashing_on(*numbers):
    def crash(n):
        if n in numbers:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        return n

    return crash


@pytest.mark.parametrize("options", MODES)
def test_failed_records_are_set_aside_and_counted(bad, jobs, options):
    quotients = ad.range(20, partitions=3).map(lambda n: n // (n % 7), on_error=ad.Quarantine(bad), **options)
    assert quotients.collect() == [n // (n % 7) for n in range(20) if n % 7]
    assert records(bad) == [0, 7, 14]
    first = entries(bad)[0]
    assert first["error"].startswith("ZeroDivisionError")
    assert first["step"].startswith("map(")
    assert first["source"] is None
    assert jobs()[-1]["quarantined"] == 3


def test_the_file_is_in_the_order_of_the_records_whenever_they_fail(bad):
    last_failed = []

    async def fail(n):
        while n == 0 and not last_failed:
            await asyncio.sleep(0.001)
        last_failed.append(n)
        raise ValueError(n)

    assert ad.range(2, partitions=1).map(fail, on_error=ad.Quarantine(bad)).count() == 0
    assert records(bad) == [0, 1]


@pytest.mark.parametrize("options", MODES)
def test_a_failed_batch_loses_only_its_bad_records(bad, options):
    made = ad.range(20, partitions=1).map_batches(
        lambda ns: [n // (n % 7) for n in ns], size=8, on_error=ad.Quarantine(bad), **options
    )
    assert made.collect() == [n // (n % 7) for n in range(20) if n % 7]
    assert records(bad) == [0, 7, 14]


@pytest.mark.parametrize("split_size", [None, 1, 7, 40])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_are_known_after_filters_and_flat_maps(tmp_path, bad, split_size, end):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_bytes(end.join(["1 2", "# x", "", "3 y 4", "5", "z"]).encode())
    lines = ad.read_text(tmp_path / "*.txt", split_size=split_size)

    async def is_data(line):
        return not line.startswith("#")

    words = lines.filter(is_data).filter(bool).flat_map(str.split)
    assert words.map(int, on_error=ad.Quarantine(bad)).map(abs).collect() == [1, 2, 3, 4, 5] * 2
    assert places(bad) == [("a.txt", 4), ("a.txt", 6), ("b.txt", 4), ("b.txt", 6)]


@pytest.mark.parametrize("stripped", [False, True])
def test_lines_are_known_when_a_compressed_file_is_spread_over_workers(tmp_path, bad, stripped):
    (path := tmp_path / "in.gz").write_bytes(gzip.compress(b"x\n" + b"1\n" * 100_000 + b"y\n", 0))
    lines = ad.read_text(path).map(str.strip) if stripped else ad.read_text(path)
    assert lines.map(int, on_error=ad.Quarantine(bad)).sum() == 100_000
    assert places(bad) == [("in.gz", 1), ("in.gz", 100_002)]


def test_a_misuse_of_adryad_is_not_a_bad_record(bad):
    with pytest.raises(ad.JobFailed, match="hashable"):
        ad.range(2).map(lambda n: ad.per_worker(len)([n]), on_error=ad.Quarantine(bad)).count()
    assert records(bad) == []


FILES = {
    "text": (ad.read_text, {}, b"\xef\xbb\xbfa\n\xff\n\nb\nc\xc3\n", ["a", "", "b"], [2, 5]),
    "jsonl": (ad.read_jsonl, {}, b'1\n\n{"a\n2\n[\n\xff\n3', [1, 2, 3], [3, 5, 6]),
    "typed jsonl": (
        ad.read_jsonl,
        {"schema": {"n": int}},
        b'{"n": 1}\n{"n": "x"}\n7\n{"n": 2}\n',
        [{"n": 1}, {"n": 2}],
        [2, 3],
    ),
    "csv": (
        ad.read_csv,
        {"schema": {"n": int, "s": str}},
        b'n,s\r\n1,"a\r\nb"\r\nx,c\r\n\r\n2,d\r\n3,e,f\r\n4\r\n5,g\r\n',
        [{"n": 1, "s": "a\r\nb"}, {"n": 2, "s": "d"}, {"n": 5, "s": "g"}],
        [4, 7, 8],
    ),
    "csv with bad bytes": (
        ad.read_csv,
        {},
        b"n,s\n1,a\n2,\xff\n3,c\n",
        [{"n": "1", "s": "a"}, {"n": "3", "s": "c"}],
        [3],
    ),
}


@pytest.mark.parametrize("split_size", [None, 1, 5, 16])
@pytest.mark.parametrize("kind", FILES)
def test_readers_set_bad_lines_aside(tmp_path, bad, kind, split_size):
    read, options, data, good, lines = FILES[kind]
    (path := tmp_path / "in").write_bytes(data)
    assert read(path, split_size=split_size, on_error=ad.Quarantine(bad), **options).collect() == good
    assert places(bad) == [("in", line) for line in lines]


@pytest.mark.parametrize("split_size", [None, 5])
def test_a_function_after_read_csv_knows_the_line_where_the_row_starts(tmp_path, bad, split_size):
    (path := tmp_path / "in").write_text('Title\nn,s\n1,"a\nb"\n\nx,"c\nd"\n2,e\n')
    rows = ad.read_csv(path, split_size=split_size)
    assert rows.map(lambda row: int(row["n"]), on_error=ad.Quarantine(bad)).collect() == [1, 2]
    assert places(bad) == [("in", 6)]


def test_a_header_in_another_encoding_still_fails_the_job(tmp_path, bad):
    (path := tmp_path / "in").write_bytes(b"caf\xe9,n\na,1\n")
    with pytest.raises(ad.JobFailed, match="line 1, is not utf-8"):
        ad.read_csv(path, on_error=ad.Quarantine(bad)).collect()


def test_a_quote_that_never_closes_still_fails_the_job(tmp_path, bad):
    (path := tmp_path / "in").write_text("n,s\n" + "1,a\n" * 500 + '2,"b\n3,c\n')
    with pytest.raises(ad.JobFailed, match="line 502") as caught:
        ad.read_csv(path, on_error=ad.Quarantine(bad)).collect()
    assert isinstance(caught.value.__cause__, ad.DataError)


def test_a_record_is_written_once_through_vertex_retries_and_several_actions(bad):
    def fail_at_first(n):
        if ad.context().attempt == 1:
            raise OSError
        return n

    numbers = ad.from_iterable(["1"] * 50 + ["x", "2", "x"], partitions=2).map(
        int, on_error=ad.Quarantine(bad)
    )
    assert numbers.map(fail_at_first).count() == 51
    assert records(bad) == ["x", "x"]
    assert numbers.sum() == 52
    assert records(bad) == ["x", "x"]
    assert numbers.take(1) == [1]
    assert records(bad) == ["x", "x"]


def test_a_reader_and_a_function_share_a_file(tmp_path, bad):
    (path := tmp_path / "in").write_text("1\n{\n0\n")
    both = ad.Quarantine(bad)
    assert ad.read_jsonl(path, on_error=both).map(lambda n: 1 / n, on_error=both).collect() == [1]
    assert places(bad) == [("in", 2), ("in", 3)]


@pytest.mark.parametrize("partitions", [1, 3])
def test_more_than_the_limit_fails_the_job_and_they_can_be_read(tmp_path, bad, partitions):
    words = ad.from_iterable("abc", partitions=partitions)
    assert words.map(int, on_error=ad.Quarantine(tmp_path / "enough", limit=3)).count() == 0
    with pytest.raises(ad.JobFailed, match="limit of 2"):
        words.map(int, on_error=ad.Quarantine(bad, limit=2)).count()
    assert records(bad) == list("abc")


def test_odd_records_are_written_as_well_as_they_can_be(bad):
    @dataclass
    class Point:
        x: int

    class Shy:
        def __repr__(self):
            raise RuntimeError

    def odd(_):
        (circle := []).append(circle)
        return [Point(1), b"\xff", {(1, 2): 3}, circle, "\udc80\n", Shy(), 10**5000]

    assert ad.range(1).flat_map(odd).map(lambda _: 1 / 0, on_error=ad.Quarantine(bad)).count() == 0
    unshown = [f"<{name} that cannot be shown>" for name in ("Shy", "int")]
    assert records(bad) == [{"x": 1}, "b'\\xff'", "{(1, 2): 3}", "[[...]]", "\udc80\n", *unshown]


def test_the_record_is_written_as_it_was_before_the_function_changed_it(bad):
    rows = ad.from_iterable([{"n": 0}, {"n": 1}])
    assert rows.map(lambda row: 1 / row.pop("n"), on_error=ad.Quarantine(bad)).collect() == [1]
    assert records(bad) == [{"n": 0}]


def test_what_is_in_the_way_is_left_alone(tmp_path, bad):
    bad.write_text("precious\n")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ad.OutputExists):
        ad.range(1).map(str, on_error=ad.Quarantine(bad)).count()
    for path in (tmp_path, tmp_path / "pipe", bad / "below"):
        with pytest.raises(ad.UsageError, match="cannot write failed records"):
            ad.range(1).map(str, on_error=ad.Quarantine(path)).count()
    assert bad.read_text() == "precious\n"
    assert (tmp_path / "pipe").is_fifo()


def test_a_new_run_replaces_the_file_and_says_the_count(tmp_path, bad):
    bad.write_text(json.dumps(dict.fromkeys(("record", "step", "error", "source"))) + "\n")
    bad.chmod(0o640)
    ran = run_script(
        tmp_path, 'print(ad.from_iterable("1xy").map(int, on_error=ad.Quarantine("bad.jsonl")).sum())'
    )
    assert ran.stdout == "1\n"
    assert f"2 record(s) failed, and are in {bad}" in ran.stderr
    assert records(bad) == ["x", "y"]
    assert bad.stat().st_mode & 0o777 == 0o640


def test_a_record_that_kills_its_worker_is_named():
    def twice(n):
        yield from (n, n + 100)

    with pytest.raises(ad.JobFailed, match=r"SIGSEGV. The record was 107"):
        ad.range(20, partitions=1).flat_map(twice).map(crashing_on(107)).count()


@pytest.mark.parametrize("options", MODES)
def test_records_that_kill_their_worker_are_set_aside(bad, options):
    made = ad.range(20, partitions=1).map(crashing_on(7, 15), on_error=ad.Quarantine(bad), **options)
    assert made.collect() == [n for n in range(20) if n not in (7, 15)]
    assert records(bad) == [7, 15]
    assert "SIGSEGV" in entries(bad)[0]["error"]


def test_one_death_is_not_blamed_on_the_record(tmp_path, bad):
    def die_once(n):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return n

    assert ad.range(3, partitions=1).map(die_once, timeout=60, on_error=ad.Quarantine(bad)).count() == 3
    assert records(bad) == []


def test_the_file_cannot_be_in_output_that_an_overwrite_would_remove(tmp_path):
    ad.range(1).write_text(tmp_path / "out")
    numbers = ad.range(1).map(str, on_error=ad.Quarantine(tmp_path / "out/bad.jsonl"))
    with pytest.raises(ad.UsageError, match="beside"):
        numbers.write_text(tmp_path / "out", overwrite=True)


def test_a_killer_is_found_while_another_step_has_calls_under_way(bad):
    async def slow(n):
        await asyncio.sleep(0.001)
        return n

    made = ad.range(400, partitions=1).map(slow).map(crashing_on(0), on_error=ad.Quarantine(bad))
    assert made.collect() == list(range(1, 400))
    assert records(bad) == [0]


@pytest.mark.parametrize("recognized", [True, False])
def test_deaths_are_excused_only_while_they_lead_somewhere(recognized):
    class Gang:
        suspects, fruitless = None, 0

    gang = Gang()
    deaths = [Suspect(n + 1, "map(f)", dispensable=True, passed=n * recognized) for n in range(20)]
    assert all(suspects.note_death(gang, Failure("died", suspects=[each])) for each in deaths) == recognized


def test_a_file_inside_the_new_output_is_refused_before_any_work(tmp_path):
    inverses = ad.range(3).map(lambda n: 1 / n, on_error=ad.Quarantine(tmp_path / "out" / "bad.jsonl"))
    with pytest.raises(ad.UsageError, match="beside it"):
        inverses.write_jsonl(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_batch_that_kills_its_worker_is_named():
    batches = ad.range(6, partitions=1).map_batches(
        lambda batch: os._exit(3) if 3 in batch else batch, size=2
    )
    with pytest.raises(ad.JobFailed, match=r"(?s)map_batches.*The record was \[2, 3\]"):
        batches.count()
