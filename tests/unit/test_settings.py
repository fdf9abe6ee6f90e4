"""Options, and their defaults from the limits of the machine."""

import os

import pytest

import adryad as ad
from adryad import machine_limits, settings

V2 = {"proc/self/cgroup": "0::/jobs/mine\n"}
V1 = {"proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n"}
PHYSICAL = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.parametrize(
    ("groups", "limits", "cores", "memory"),
    [
        ({}, {}, 16, PHYSICAL),
        (V2, {"jobs/mine/cpu.max": "max 100000", "jobs/mine/memory.max": "max"}, 16, PHYSICAL),
        (V2, {"jobs/mine/cpu.max": "250000 100000", "jobs/mine/memory.max": "1000000"}, 3, 1000000),
        (V2, {"jobs/mine/memory.max": "max", "jobs/mine/memory.high": "3000"}, 16, 3000),
        (
            V2,
            {"jobs/mine/memory.max": "4000", "jobs/mine/memory.high": "max", "jobs/memory.high": "5"},
            16,
            5,
        ),
        (V2, {"jobs/mine/cpu.max": "9900000 100000"}, 16, PHYSICAL),
        (V2, {"jobs/cpu.max": "5000 100000", "jobs/memory.max": "7", "jobs/mine/memory.max": "9"}, 1, 7),
        (
            V1,
            {
                "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/docker/abc/cpu.cfs_period_us": "100000",
                "memory/docker/abc/memory.limit_in_bytes": "9223372036854771712",
            },
            16,
            PHYSICAL,
        ),
        (
            V1,  # A container sees its own group at the root.
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "5000000",
            },
            4,
            5000000,
        ),
    ],
)
def test_cgroup_limits(tmp_path, monkeypatch, groups, limits, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name, text in (groups | {f"sys/fs/cgroup/{k}": f"{v}\n" for k, v in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine_limits.usable_cores(tmp_path) == cores
    assert machine_limits.usable_memory(tmp_path) == memory


@pytest.mark.parametrize(
    ("visible", "given", "offered"),
    [
        *[(none, None, ()) for none in ("", "-1", "NoDevFiles", "none,0")],
        ("2, 0,-1,3", None, ("2", "0")),
        ("GPU-8932f937,MIG-4a/1/0", None, ("GPU-8932f937", "MIG-4a/1/0")),
        ("2,3", 1, ("2",)),
        ("2,3", 0, ()),
        ("2,3", "3,", ("3",)),
        ("2,3", "1,0", ("3", "2")),
        *[
            (visible, given, None)
            for visible, given in (("2,3", 4), ("2,3", "0,3"), ("0", 2), ("0", "GPU-1"))
        ],
        *[(none, 1, None) for none in ("", "-1", "NoDevFiles")],
    ],
)
def test_gpus_stay_among_the_visible_ones(monkeypatch, visible, given, offered):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if offered is None:
        with pytest.raises(ad.UsageError, match="CUDA_VISIBLE_DEVICES allows"):
            settings.resolve({"gpus": given})
    else:
        assert settings.resolve({"gpus": given}).devices == offered


def test_default_workers_follow_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert settings.resolve({}).workers == 1


def test_little_memory_means_fewer_workers_unless_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(settings, "usable_cores", lambda: 64)
    assert settings.resolve({"memory": "512MiB"}).workers == 4
    assert settings.resolve({"memory": "512MiB", "workers": 8}).memory_per_worker == 64 << 20


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GiB", 2 << 30), ("500 MB", 500 * 10**6), ("1.5g", 3 << 29), ("64Mi", 64 << 20), (1e9, 10**9)],
)
def test_sizes(text, size):
    assert settings.resolve({"memory": text}).memory == size


def test_each_option_has_a_variable(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    given = {"workers": "3", "memory": "1GiB", "scratch": "s", "stats": "t", "quiet": "1", "optimize": "off"}
    given |= {"data": "d", "daemons": "2", "manager": "m", "join": "j", "listen": "l", "rack": "r"}
    for name, value in (given | {"state": "u", "patience": "0.5"}).items():
        monkeypatch.setenv(f"ADRYAD_{name.upper()}", value)
    scratch, stats, data, state = (f"{tmp_path}/{name}" for name in "stdu")
    assert settings.resolve({}) == settings.Settings(
        3, 1 << 30, scratch, stats, True, False, data, 2, "m", "j", "l", "r", state, 0.5
    )
    assert settings.resolve({"quiet": False}).quiet is False


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("workers", value) for value in (0, -1, 1.5, True, "many")],
        *[("memory", value) for value in (0, 2, "-1GiB", "2 gigs")],
        ("scratch", 5),
        ("stats", True),
        ("optimize", "flase"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ad.UsageError, match=name), ad.local(**{name: value}):
        pass
