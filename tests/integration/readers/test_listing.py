"""Which files a path means: odd names, folder markers, narrow rights, and the folders of table formats."""

# ruff: noqa: F811

import gzip
import io
import uuid
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from s3_server import bucket, s3_server, serving  # noqa: F401
from werkzeug import Request, Response

import adryad as ad

pq.write_table(pa.table({"n": [1]}), _file := io.BytesIO())
PARQUET = _file.getvalue()
PART = f"part-0-{uuid.UUID(int=1)}.parquet"
LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": f"metadata/00001-{uuid.UUID(int=2)}.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.fixture
def put(tmp_path, bucket):
    """Makes a file both on a disk and on S3."""

    def make(name, data=None):
        data = name.encode() if data is None else data
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        bucket.put(name, data)

    return make


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_is_refused_wherever_the_path_points(tmp_path, bucket, put, kind):
    put(f"lake/t/{LOGS[kind]}")
    put(f"lake/t/data/k=1/{PART}", PARQUET)
    put(f"lake/t2/{PART}", PARQUET)
    put("lake/metadata/notes.metadata.json")
    paths = ["lake/t", "lake", "lake/t/data/k=1", f"lake/t/data/k=1/{PART}", "lake/t/d*", "**/*.parquet"]
    for base in (tmp_path, bucket.url):
        for path in paths if base == tmp_path or kind == "Delta" else paths[1:3]:
            with pytest.raises(ad.UsageError, match=f"lake/t is an? {kind} table"):
                ad.read_parquet(f"{base}/{path}").count()
        assert ad.read_parquet(f"{base}/lake/*2").collect() == [{"n": 1}]


def test_a_table_through_a_link_or_in_an_archive(tmp_path, put):
    with zipfile.ZipFile(archive := tmp_path / "t.zip", "w") as zipped:
        for name in (LOGS["Delta"], "_delta_log/1.checkpoint.parquet", f"k=1/{PART}"):
            put(f"t/{name}", PARQUET)
            zipped.writestr(name, PARQUET)
    (tmp_path / "link").symlink_to(tmp_path / "t/k=1")
    for path in (tmp_path / "link", f"zip://k=1::{archive}", f"zip://::{archive}"):
        with pytest.raises(ad.UsageError, match="Delta table"):
            ad.read_parquet(path).count()
    assert ad.read_parquet(tmp_path / "t/_delta_log/*.parquet").count() == 1
    assert ad.read_files(tmp_path / "t").count() == 1


def test_a_table_on_the_web():
    @Request.application
    def app(asked):
        is_there = asked.path in (f"/t/k=1/{PART}", f"/t/{LOGS['Delta']}") or asked.path.startswith("/any/")
        return Response(PARQUET, 200 if is_there else 404)

    with serving(app) as url:
        with pytest.raises(ad.UsageError, match="/t is a Delta table"):
            ad.read_parquet(f"{url}/t/k=1/{PART}").count()
        assert ad.read_parquet(f"{url}/any/{PART}").count() == 1


def test_brackets_mean_themselves_where_something_has_that_name(tmp_path, bucket, put):
    for name in ("d[12]/a.txt", "d[12]/b.txt", "d1/a.txt", "e1/a.txt", "e1/[raw]/a.txt", "e1/[v2] a.txt"):
        put(name)
    expected = {
        "d[12]/*.txt": ["d[12]/a.txt", "d[12]/b.txt"],
        "d[12]/[b-c].txt": ["d[12]/b.txt"],
        "e[12]/a.txt": ["e1/a.txt"],
        "*/[raw]/[a-c].txt": ["e1/[raw]/a.txt"],
        "e1/[v2]*": ["e1/[v2] a.txt"],
        "e1/*/": ["e1/[raw]/a.txt"],
    }
    for base in (tmp_path, bucket.url):
        found = ad.read_text([f"{base}/{pattern}" for pattern in expected]).collect()
        assert found == [name for names in expected.values() for name in names]


def test_a_working_folder_with_brackets(tmp_path, put, monkeypatch):
    put("[old]/k=1/.work/j=2/a.jsonl", b'{"n": 1}')
    monkeypatch.chdir(tmp_path / "[old]/k=1/.work")
    assert ad.read_jsonl("*/*.jsonl").collect() == [{"n": 1, "j": "2"}]


def test_folder_markers(bucket):
    for marker in ("t", "t_$folder$", "t/k=1", "t/k=1/", "t/k=1_$folder$", "t/k=2_$folder$"):
        bucket.put(marker, b"")
    bucket.put("t/k=1/a.parquet", PARQUET)
    paths = [f"{bucket.url}/{each}" for each in ("t", "t/", "t*", "t/k=*", "")]
    assert ad.read_parquet(paths).collect() == [{"n": 1, "k": "1"}] * len(paths)


def test_an_object_beside_a_folder_of_its_name(bucket):
    for key, data in {"a": b"object", "a/b": b"below", "empty": b""}.items():
        bucket.put(key, data)
    found = ad.read_files([f"{bucket.url}/{each}" for each in ("a", "a/", "empty")]).collect()
    assert [data for _, data in found] == [b"object", b"below", b""]


def test_keys_that_look_like_chains_or_queries(bucket):
    keys = sorted(["in/AWS::EC2::Host.txt", "in/a::b/c.txt", "in/page?id=1.txt.gz", "in/q?x=1/a#b.txt"])
    for key in keys:
        bucket.put(key, gzip.compress(key.encode()) if key.endswith(".gz") else key.encode())
    paths = ["in", *keys, "in/a::b", "in/q?x=1/*.txt"]
    found = ad.read_text([f"{bucket.url}/{each}" for each in paths]).collect()
    assert found == [*keys, *keys, keys[1], keys[3]]


def test_the_right_to_get_objects_is_enough_for_named_ones(bucket):
    held = {"in/part-0.parquet": PARQUET, "in/part-1.txt": b"", f"t/{PART}": PARQUET}
    for key, data in (held := held | {f"t/{LOGS['Delta']}": b"{}"}).items():
        bucket.put(key, data)
    bucket.server.refuses = lambda _, path: path.removeprefix(f"/{bucket.name}/").rstrip("?") not in held
    assert ad.read_parquet(f"{bucket.url}/in/part-0.parquet").collect() == [{"n": 1}]
    assert ad.read_text(f"{bucket.url}/in/part-1.txt").collect() == []
    with pytest.raises(ad.UsageError, match="Delta table"):
        ad.read_parquet(f"{bucket.url}/t/{PART}").count()
    with pytest.raises(ad.UsageError, match="Access Denied"):
        ad.read_parquet(f"{bucket.url}/in").count()


def test_rights_to_one_folder_only(bucket):
    bucket.put("team/in/a.parquet", PARQUET)
    bucket.server.refuses = lambda _, path: "team/in/" not in path.replace("%2F", "/")
    assert ad.read_parquet(f"{bucket.url}/team/in").collect() == [{"n": 1}]


def test_an_address_whose_account_is_not_in_the_filesystems_names(tmp_path):
    """Azure's `abfs://box@account.dfs.core.windows.net/key` is listed as `box/key`."""

    class Boxes(fsspec.AbstractFileSystem):
        protocol = "boxes"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("boxes://").replace("@account.example", "").rstrip("/")

        def ls(self, path, detail=True, **_):
            found = LocalFileSystem().ls(str(tmp_path / self._strip_protocol(path)), detail=True)
            found = [each | {"name": each["name"].removeprefix(f"{tmp_path}/")} for each in found]
            return found if detail else [each["name"] for each in found]

        def _open(self, path, mode="rb", **_):
            return open(tmp_path / path, mode)

    (tmp_path / "box/in/k=1").mkdir(parents=True)
    (tmp_path / "box/in/k=1/a.jsonl").write_text('{"n": 1}')
    fsspec.register_implementation("boxes", Boxes, clobber=True)
    base = "boxes://box@account.example"
    with ad.local(debug=True):  # Only this process knows the protocol.
        found = ad.read_jsonl([base, f"{base}/in", f"{base}/in/*/*.jsonl"], with_path=True).collect()
    assert found == [(f"{base}/in/k=1/a.jsonl", {"n": 1, "k": "1"})] * 3
