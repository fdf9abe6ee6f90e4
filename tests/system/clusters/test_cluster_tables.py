"""Tables on the daemons' own disks."""

import json
import os

import pytest
from cluster_support import Site
from support import LOCAL, eventually, files_in, run_script

import adryad as ad

NUMBERS = list(range(1000))


@pytest.fixture(scope="module")
def site(tmp_path_factory, cluster):
    with Site(tmp_path_factory.mktemp("site")) as site, pytest.MonkeyPatch.context() as patch:
        site.start_manager()
        site.daemons = {name: site.start_daemon(name, joins=False) for name in "abc"}
        for daemon in site.daemons.values():
            daemon.wait_for("joined")
        patch.setenv("XDG_CONFIG_HOME", site.variables["XDG_CONFIG_HOME"])
        with ad.connect(site.address):
            yield site


def manifest_of(table):
    return json.loads((table / "_adryad.json").read_text())["written_as"]


def replicas_of(site, table):
    """For each partition, its file on each daemon that has it."""
    return [
        {
            path.parts[-4]: path
            for each in part["replicas"]
            for path in site.folder.glob(f"*/data/*/{each['file']}")
        }
        for part in manifest_of(table)["on_daemons"]["parts"]
    ]


def write(table, replicas, **options):
    ad.from_iterable(NUMBERS, partitions=4).write_table(table, replicas=replicas, **options)


def test_each_partition_is_read_where_it_lies(site, tmp_path):
    write(table := tmp_path / "table", 1)
    readers = ad.read_table(table).apply_partitions(lambda _: [os.environ["DAEMON"]]).collect()
    assert [[name] for name in readers] == list(map(list, replicas_of(site, table)))
    assert os.listdir(table) == ["_adryad.json"]


def test_the_version_is_one_that_readers_of_ordinary_tables_refuse(site, tmp_path):
    write(tmp_path / "spread", 1)
    write(tmp_path / "ordinary", None)
    assert [manifest_of(tmp_path / name)["table"] for name in ("ordinary", "spread")] == [1, 2]


def test_a_table_outlives_a_daemon_whose_replicas_serve_again_when_it_restarts(site, tmp_path):
    write(table := tmp_path / "table", 2)
    parts = replicas_of(site, table)
    assert list(map(len, parts)) == [2] * 4
    killed, other = parts[0]
    site.daemons[killed].process.kill()
    assert ad.read_table(table).collect() == NUMBERS
    site.daemons[killed] = site.start_daemon(killed)
    parts[0][other].unlink()
    assert ad.read_table(table).collect() == NUMBERS


def test_more_replicas_than_disks_says_so(site, tmp_path, capfd):
    write(table := tmp_path / "table", 4)
    assert "only 3 disk(s), not 4" in capfd.readouterr().err
    assert ad.read_table(table).collect() == NUMBERS


def test_an_empty_table_and_a_hashed_one_keep_their_layout(site, tmp_path):
    ad.from_iterable([]).write_table(tmp_path / "empty", replicas=2)
    assert ad.read_table(tmp_path / "empty").collect() == []
    ad.range(30).map(lambda n: (n % 3, n)).hash_partition(0, 3).write_table(tmp_path / "hashed", replicas=2)
    assert manifest_of(tmp_path / "hashed")["layout"]["hashed"] is not None
    assert ad.read_table(tmp_path / "hashed").count_by(0).sort().collect() == [(0, 10), (1, 10), (2, 10)]


def test_overwrites_and_failed_jobs_leave_no_stray_files(site, tmp_path):
    def on_disks():
        return {path for path in files_in(site.folder) if path.endswith(".table")}

    before = on_disks()
    write(table := tmp_path / "table", 2)
    failing = ad.range(40, partitions=40).map(lambda n: 1 / (n - 20))
    for replicas in (1, 2):
        with pytest.raises(ad.JobFailed):
            failing.write_table(table, replicas=replicas, overwrite=True)
    ad.read_table(table).write_table(table, replicas=2, overwrite=True)
    assert ad.read_table(table).collect() == NUMBERS
    write(table, None, overwrite=True)
    assert eventually(lambda: on_disks() <= before, 10)


# It may leave a daemon set aside, so it is the last to use the shared cluster.
def test_a_damaged_replica_is_passed_over_until_none_is_left(site, tmp_path):
    write(table := tmp_path / "table", 2)
    for first, _ in map(dict.values, parts := replicas_of(site, table)):
        first.write_bytes(first.read_bytes()[:-20])
    assert ad.read_table(table).collect() == NUMBERS
    for path in parts[2].values():
        path.write_bytes(b"damaged")
    with pytest.raises(ad.JobFailed, match="is damaged"):
        ad.read_table(table).collect()


@pytest.mark.parametrize("options", [(), ("--daemons", "2")])
@pytest.mark.parametrize(
    ("last_act", "status"),
    [("ad.range(5, partitions=2)", 0), ("ad.range(40, partitions=40).map(lambda n: 1 / (n - 20))", 1)],
)
def test_a_script_that_ends_at_once_leaves_no_stray_files(tmp_path, options, last_act, status):
    script = f"""
        ad.range(9, partitions=2).write_table("table", replicas=1)
        {last_act}.write_table("table", replicas=1, overwrite=True)
    """
    run_script(tmp_path, script, command=(*LOCAL, "--data", "data", *options), status=status)
    name = manifest_of(tmp_path / "table")["on_daemons"]["name"]
    assert [path.parent.name for path in tmp_path.glob("data/**/*.table")] == [name] * 2
