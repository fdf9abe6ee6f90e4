"""Data larger than memory."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

import adryad as ad

COUNT = 60_000


def row(n):
    return n * 7919 % 20_011, f"{n:060}"


ROWS = list(map(row, range(COUNT)))


@pytest.fixture(scope="module")
def small_stats(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "stats.json"
    with ad.local(workers=2, memory="4MiB", stats=path):
        yield lambda: json.loads(path.read_text())[-1]


def rows():
    # The hint is wrong on purpose, so that more partitions cannot save the job from spilling.
    return ad.range(COUNT, partitions=2).map(row).hint(records=1)


def by_key(records):
    found = {}
    for key, text in records:
        found.setdefault(key, []).append(text)
    return found


CASES = {
    "sort": (lambda: rows().sort(0).collect(), lambda: sorted(ROWS, key=lambda r: r[0])),
    "group": (lambda: dict(rows().group_by(0, value=1).map_groups(list)), lambda: by_key(ROWS)),
    "aggregate": (lambda: dict(rows().group_by(0, value=1).aggregate(ad.Collect())), lambda: by_key(ROWS)),
    "distinct": (lambda: sorted(rows().concat(rows()).distinct()), lambda: sorted(ROWS)),
    "join": (
        lambda: sorted(rows().join(rows().skip(5), 1, how="outer"), key=lambda pair: pair[0][1]),
        lambda: [(r, r if n >= 5 else None) for n, r in enumerate(ROWS)],
    ),
    "broadcast": (lambda: rows().join(rows(), 1, broadcast=True).count(), lambda: COUNT),
    "cross": (
        lambda: ad.range(2, partitions=1).cross(rows()).collect(),
        lambda: [(n, r) for n in (0, 1) for r in ROWS],
    ),
    "top": (lambda: rows().top(20_000, 0), lambda: sorted(ROWS, key=lambda r: -r[0])[:20_000]),
    "group as a list": (
        lambda: rows().group_by(bool).map_groups(lambda g: (g[-1], g[9:2:-3], g)).collect(),
        lambda: [(True, (ROWS[-1], ROWS[9:2:-3], ROWS))],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_does_not_fit_spills(name, small_stats):
    query, plain = CASES[name]
    assert query() == plain()
    assert small_stats()["spilled_bytes"] > 0


@pytest.mark.parametrize("order_by", [None, ad.desc(1)])
def test_one_group_larger_than_memory(order_by, small_stats):
    def summary(values):
        return type(values) is list, len(values), hash(tuple(map(int, values))), sum(1 for _ in values)

    numbers = tuple(range(COUNT))[:: -1 if order_by else 1]
    assert rows().group_by(bool, value=1, order_by=order_by).map_groups(summary).collect() == [
        (True, (False, COUNT, hash(numbers), COUNT))
    ]


@pytest.mark.parametrize("merging", [False, True])
@pytest.mark.parametrize(
    ("how", "expected"),
    [("inner", 3 * COUNT), ("left", 3 * COUNT + 1), ("outer", 3 * COUNT + 2), ("semi", 3), ("anti", 1)],
)
def test_one_join_key_larger_than_memory(how, expected, merging, small_stats):
    left = ad.from_iterable([(1, "a"), (1, "b"), (1, "c"), (2, "d")]).hint(records=2)
    right = rows().map(lambda r: (1, r[1])).concat(ad.from_iterable([(3, "e")])).hint(records=1, bytes=1)
    if merging:
        left, right = left.assume_sorted(0), right.assume_sorted(0)
    assert left.join(right, 0, how=how, broadcast=False).count() == expected


def test_what_fits_takes_no_detour(tmp_path):
    with ad.local(workers=2, stats=tmp_path / "stats"):
        for query, _ in CASES.values():
            query()
    assert {job["spilled_bytes"] for job in json.loads((tmp_path / "stats").read_text())} == {0}


def peak_bytes(_=None):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize(
    "query",
    [
        lambda ds: ds.sort(0),
        lambda ds: ds.group_by(lambda r: r[0] % 1000).map_groups(len),
        lambda ds: ds.join(ds, 0),
        lambda ds: ds.distinct(),
        lambda ds: ds.map(lambda r: r[0]).join(ad.range(150_001), lambda n: f"{n:01000}"),
        lambda ds: ds.persist().reverse(),
    ],
)
def test_a_worker_stays_within_its_memory(query):
    with ad.local(workers=1, memory="100MiB"):
        ds = ad.range(150_000).map(lambda n: (n * 7919 % 150_001, f"{n:01000}")).hint(records=1)
        assert query(ds).count() in (150_000, 1000)
        assert ad.range(1).map(peak_bytes).first() < 120 << 20


def test_large_records_are_not_held_by_the_thousand():
    with ad.local(workers=1, memory="100MiB"):
        large = ad.range(1, partitions=1).flat_map(lambda _: (b"x" * (4 << 20) for _ in range(100)))
        assert large.hash_partition(len, 2).sum(len) == 400 << 20
        assert ad.range(1).map(peak_bytes).first() < 120 << 20


def test_cyclic_garbage_is_collected():
    def litter(_):
        cycle = [b"x" * 100_000]
        cycle.append(cycle)
        return sum(range(3000))

    with ad.local(workers=1, memory="200MiB"):
        assert (
            ad.range(15_000, partitions=1).map(litter).map_batches(lambda _: [peak_bytes()]).max() < 600 << 20
        )


def test_a_worker_that_user_code_bloats_is_replaced():
    def leak(_):
        sys.__dict__.setdefault("leaked", []).append(b"x" * (150 << 20))
        return os.getpid(), len(sys.leaked)

    with ad.local(workers=1, memory="64MiB"):
        seen = ad.range(3, partitions=3).map(leak).collect()
    assert len({pid for pid, _ in seen}) == 3 and {leaks for _, leaks in seen} == {1}


def test_a_full_scratch_disk_fails_at_once_and_says_where(tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import os, adryad as ad
        ad.range(100_000).map(lambda _: os.urandom(100)).sort().count()
        """)
    )
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine does not allow a private mount")
    script = 'mkdir small; mount -t tmpfs -o size=1m none small; "$0" -m adryad local --scratch small job.py'
    ran = subprocess.run(
        ["unshare", "-rm", "sh", "-ec", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 1 and "attempts" not in ran.stderr
    assert all(part in ran.stderr for part in (os.uname().nodename, str(tmp_path / "small"), "--scratch"))
