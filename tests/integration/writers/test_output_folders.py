"""A writer's folder lasts, is held to its manifest, and is read by other programs as it stands."""

# ruff: noqa: F811

import json
import os
import shutil
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow.dataset
import pytest
from s3_server import bucket, s3_server  # noqa: F401
from support import FIXTURES, beside_manifest, files_in, run_script

import adryad as ad

RELEASED = FIXTURES / "folders-v1"
ROWS = [{"n": n, "k": "ab"[n % 2]} for n in range(40)]
DAMAGE = {
    "deleted": (os.remove, "lacks its part"),
    "emptied": (lambda part: os.truncate(part, 0), "has a part"),
    "cut": (lambda part: os.truncate(part, part.read_bytes().rfind(b"\n", 0, -1) + 1), "has a part"),
    "copied": (lambda part: shutil.copy(part, part.with_name(f"Copy of {part.name}")), "did not write"),
}


def write(kind, out, **options):
    rows = ad.from_iterable(ROWS, partitions=2)
    getattr(rows.map(json.dumps) if kind == "text" else rows, f"write_{kind}")(out, **options)


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("kind", ["text", "jsonl", "csv", "parquet"])
def test_damage_is_noticed(tmp_path, kind, how):
    write(kind, out := tmp_path / "days" / "1")
    first, second = sorted(out.glob("part-*"))
    DAMAGE[how][0](second)
    read = getattr(ad, f"read_{kind}")
    for path in (out, out.parent, f"{out.parent}/*/*{first.suffix}"):
        with pytest.raises(ad.DataError, match=f"{DAMAGE[how][1]}.*delete its manifest, _adryad$"):
            read(path).count()
    assert read(first).count() == read(f"{out}/part-00000*").count() == 20


def test_an_output_that_has_lost_all_its_parts(tmp_path, bucket):
    for top in (tmp_path, bucket.url):
        for day in "12":
            write("jsonl", f"{top}/{day}")
    for part in tmp_path.glob("2/part-*"):
        part.unlink()
    for key in bucket.keys("2/part-"):
        bucket.delete(key)
    for path in (tmp_path, f"{tmp_path}/*/*.jsonl", bucket.url, f"{bucket.url}/*/*.jsonl"):
        with pytest.raises(ad.DataError, match="2 lacks its part part-00000"):
            ad.read_jsonl(path).count()


def test_damage_to_one_partition_leaves_the_others_readable(tmp_path):
    write("jsonl", out := tmp_path / "out", partition_by="k")
    shutil.rmtree(out / "k=b")
    assert ad.read_jsonl(out / "k=a").collect() == ROWS[::2]
    with pytest.raises(ad.DataError, match="lacks its part k=b/part-00000"):
        ad.read_jsonl(out).count()
    shutil.rmtree(out / "_adryad")
    assert ad.read_jsonl(out).collect() == ROWS[::2]


def test_a_part_that_is_cut_on_s3(bucket):
    write("jsonl", bucket.url)
    bucket.put(bucket.keys("part-")[0], b'{"n": 0}\n')
    with pytest.raises(ad.DataError, match="of 9 bytes"):
        ad.read_jsonl(bucket.url).count()


def test_a_damaged_manifest_is_an_error_until_the_folder_is_written_again(tmp_path, bucket):
    for out in (tmp_path / "out", bucket.url):
        write("jsonl", out, partition_by="n")
        os.remove(next(out.glob("_adryad/*"))) if out != bucket.url else bucket.delete(bucket.keys("_")[0])
        with pytest.raises(ad.DataError, match=r"manifest .* is damaged"):
            ad.read_jsonl(out).count()
        write("jsonl", out, overwrite=True)
        assert ad.read_jsonl(out).collect() == ROWS
    assert len(beside_manifest(bucket.keys())) == 2


@pytest.mark.parametrize(
    "name", ["NOTES.txt", ".git/HEAD", "k=a/mine.jsonl", "part-00009.jsonl", "_adryad/x", "empty/"]
)
def test_overwriting_deletes_nothing_that_the_manifest_does_not_list(tmp_path, bucket, jobs, name):
    write("jsonl", out := tmp_path / "out", partition_by="k")
    write("jsonl", bucket.url, partition_by="k")
    (out / name.rpartition("/")[0]).mkdir(exist_ok=True)
    if is_file := not name.endswith("/"):
        (out / name).write_text("mine")
        bucket.put(name, b"mine")
    before = files_in(out), bucket.keys()
    for place in (out, bucket.url)[: 1 + is_file]:
        with pytest.raises(ad.OutputExists, match=f"holds {name}, which adryad did not write"):
            write("jsonl", place, overwrite=True)
    assert (files_in(out), bucket.keys(), len(jobs())) == (*before, 2)


def test_a_file_that_comes_while_the_job_runs_is_kept_too(tmp_path):
    write("jsonl", out := tmp_path / "out")
    with pytest.raises(ad.OutputExists, match="holds late"):
        ad.range(1).map(lambda _: (out / "late").write_text("mine")).write_jsonl(out, overwrite=True)
    assert (out / "late").read_text() == "mine"


def test_a_table_and_other_output_replace_each_other_on_s3(bucket):
    for kind in ("table", "jsonl", "table"):
        write(kind, bucket.url, overwrite=True)
        assert getattr(ad, f"read_{kind}")(bucket.url).collect() == ROWS
    assert [key for key in bucket.keys() if not key.startswith("part-")] == ["_adryad.json"]  # noqa: SIM118


def test_new_output_is_on_the_disk_before_the_old_goes(tmp_path):
    write("jsonl", out := tmp_path / "out", partition_by="k")
    script = """
        import os, sys
        events, sync = [], os.fsync
        os.fsync = lambda descriptor: (sync(descriptor), events.append(os.fstat(descriptor).st_ino))
        sys.addaudithook(lambda event, _: event == "shutil.rmtree" and print(*events, flush=True))
        ad.from_iterable([{"k": "c", "n": 1}]).write_jsonl("out", partition_by="k", overwrite=True)
    """
    synced = list(map(int, run_script(tmp_path, script).stdout.splitlines()[0].split()))
    assert set(synced[:-1]) == {each.stat().st_ino for each in (out, *out.rglob("*"))}
    assert synced[-1] == tmp_path.stat().st_ino


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_other_programs_read_the_folder_as_it_stands(tmp_path, partition_by):
    rows = [*ROWS, {"n": 40, "k": ""}, {"n": 41, "k": None}]
    scans = {"parquet": polars.scan_parquet, "csv": polars.scan_csv, "jsonl": polars.scan_ndjson}
    for kind, scan in scans.items():
        out, format = tmp_path / kind, kind.removesuffix("l")
        getattr(ad.from_iterable(rows, partitions=2), f"write_{kind}")(out, partition_by=partition_by)
        found = [
            scan(out).collect()["n"].to_list(),
            pyarrow.dataset.dataset(out, format=format, partitioning="hive").to_table()["n"].to_pylist(),
            [n for (n,) in duckdb.execute(f"SELECT n FROM read_{format}('{out}/**/*.{kind}')").fetchall()],
        ]
        assert list(map(sorted, found)) == [list(range(42))] * 3
    assert ad.read_parquet(tmp_path / "parquet").sort("n").collect() == rows
    write("parquet", tmp_path / "plain", partition_by=partition_by)
    assert sorted(pandas.read_parquet(tmp_path / "plain")["n"]) == list(range(40))


class TestFoldersOfTheRelease:
    ROWS = tuple({"n": n, "k": ["a", "", None][n % 3], "half": n // 3, "text": "=x"} for n in range(6))

    @pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
    def test_open_and_are_replaced(self, tmp_path, bucket, kind):
        read, out = getattr(ad, f"read_{kind}"), shutil.copytree(RELEASED / kind, tmp_path / "out")
        for path in files_in(out):
            bucket.put(os.path.relpath(path, out), Path(path).read_bytes())
        as_text = [{name: "" if x is None else str(x) for name, x in row.items()} for row in self.ROWS]
        for place in (out, bucket.url):
            assert read(place).sort("n").collect() == (as_text if kind == "csv" else list(self.ROWS))
            write("jsonl", place, overwrite=True)
            assert ad.read_jsonl(place).collect() == ROWS
        assert len(beside_manifest(files_in(out))) == len(beside_manifest(bucket.keys())) == 2

    @pytest.mark.parametrize("how", DAMAGE)
    def test_are_checked_too(self, tmp_path, how):
        for kind in ("jsonl", "csv"):
            out = shutil.copytree(RELEASED / kind, tmp_path / kind)
            DAMAGE[how][0](next(out.rglob("part-00001*")))
            with pytest.raises(ad.DataError, match=DAMAGE[how][1]):
                getattr(ad, f"read_{kind}")(out).count()


def test_an_output_that_is_copied_over_an_older_one(tmp_path):
    shutil.copytree(
        RELEASED / "jsonl", backup := tmp_path / "backup", ignore=shutil.ignore_patterns("*=*", "part-*")
    )
    for run in range(1, 6):
        rows = [{"n": "x" * run * key, "k": key} for key in range(30)]
        ad.from_iterable(rows, partitions=1).write_jsonl(tmp_path / "out", partition_by="k", overwrite=True)
        shutil.copytree(tmp_path / "out", backup, dirs_exist_ok=True)
        assert sorted(ad.read_jsonl(backup), key=lambda row: row["k"]) == rows


def test_a_part_that_is_copied_in_a_store(bucket):
    write("jsonl", bucket.url)
    key = bucket.keys("part-")[0]
    bucket.put(key.replace("00000", "00002"), bucket.get(key))
    with pytest.raises(ad.DataError, match="holds part-00002"):
        ad.read_jsonl(bucket.url).count()
