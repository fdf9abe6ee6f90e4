"""Reading and writing at URLs: S3, the web and archives."""

# ruff: noqa: F811

import gzip
import io
import traceback
import zipfile
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3_server import SECRET, bucket, s3_server, serving  # noqa: F401
from support import beside_manifest
from werkzeug import Request, Response

import adryad as ad

ROWS = [{"n": str(n), "word": f"é{n % 3}"} for n in range(50)]
NAMES = [
    "in/a.txt",
    "in/b.log",
    "in/sub/c.txt",
    "in/x[1].txt",
    "in/_SUCCESS",
    "in/.hidden",
    "in/_temporary/d.txt",
    "inner/e.txt",
]


def message_of(error):
    return "".join(traceback.format_exception(error))


def test_file_urls(tmp_path):
    ad.range(3).write_text((out := tmp_path / "a b").as_uri())
    for url in (out.as_uri(), f"{out.as_uri()}/*.txt", f"file://localhost{out}/"):
        assert ad.read_text(url).collect() == ["0", "1", "2"]


def test_a_name_with_colons_is_not_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "std::map.txt").write_text("a")
    assert ad.read_text("std::map.txt").collect() == ["a"]


def test_patterns_mean_the_same_on_a_disk_on_s3_and_in_an_archive(tmp_path, bucket):
    with zipfile.ZipFile(archive := tmp_path / "all.zip", "w") as zipped:
        for name in NAMES:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(name)
            bucket.put(name, name.encode())
            zipped.writestr(name, name)
    bucket.put("in/sub/", b"")
    patterns = [
        "in",
        "in/",
        "in*",
        "in/*",
        "in/**",
        "in/?.txt",
        "**/*.txt",
        "*/sub",
        "in/x[1].txt",
        "in/_SUCCESS",
        "in/.h*",
    ]
    expected = [ad.read_text(f"{tmp_path}/{each}").collect() for each in patterns]
    assert [ad.read_text(f"zip://{each}::{archive}").collect() for each in patterns] == expected
    assert ad.read_text([f"{bucket.url}/{each}" for each in patterns]).collect() == list(chain(*expected))


def test_chains(tmp_path, bucket):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as zipped:
        zipped.writestr("a.txt.gz", gzip.compress(b"one\ntwo\n"))
        zipped.writestr("k=1/part-0.txt", "three\nfour\n")
    bucket.put("all.zip", data.getvalue())
    bucket.put("b.txt.gz", gzip.compress(b"five"))
    urls = [f"zip://::{bucket.url}/all.zip", f"simplecache::{bucket.url}/*.gz"]
    assert ad.read_text(urls, split_size=7).collect() == ["one", "two", "three", "four", "five"]
    with pytest.raises(ad.InputNotFound):
        ad.read_text(f"zip://*::{tmp_path}/absent.zip").count()


@pytest.mark.parametrize("url", ["memory://x", "nonsense://x", "zip://out::x.zip", "http://127.0.0.1:1/out"])
def test_places_that_cannot_be_written_are_refused(url):
    with pytest.raises(ad.UsageError):
        ad.range(1).write_text(url)


@pytest.fixture(params=["ranges", "no ranges"])
def web(request):
    pq.write_table(pa.Table.from_pylist(ROWS), parquet := io.BytesIO(), row_group_size=10)
    text = "n,word\n" + "".join(f"{row['n']},{row['word']}\n" for row in ROWS)
    pages = {
        "/a.csv": text.encode(),
        "/a.csv.gz": gzip.compress(text.encode()),
        "/a.jsonl": b'{"a": 1}\n{"a": 2}',
        "/a.parquet": parquet.getvalue(),
        "/": b'<a href="a.csv">a</a> <a href="a.jsonl">b</a>',
    }

    @Request.application
    def app(asked):
        if asked.path == "/flaky.txt":
            return Response(b"a\n", 200 if asked.method == "HEAD" else 501)
        if asked.path not in pages:
            return Response(status=403)
        response = Response(data := pages[asked.path], mimetype="text/html" if asked.path == "/" else "x/y")
        return response.make_conditional(asked, True, len(data)) if request.param == "ranges" else response

    with serving(app) as url:
        yield url


def test_the_web(web):
    for query in ("", f"?signature={SECRET}"):
        assert (
            ad.read_csv([f"{web}/a.csv{query}", f"{web}/a.csv.gz{query}"], split_size=99).collect()
            == ROWS * 2
        )
        assert ad.read_parquet(f"{web}/a.parquet{query}", split_size=999).collect() == ROWS
    assert ad.read_jsonl(f"{web}/*.jsonl").collect() == [{"a": 1}, {"a": 2}]
    assert ad.read_files(f"{web}/a.jsonl").collect() == [(f"{web}/a.jsonl", b'{"a": 1}\n{"a": 2}')]


@pytest.mark.parametrize(("name", "says"), [("absent", "403"), ("flaky.txt", "501"), ("a.csv", "line 1")])
def test_no_message_has_a_urls_secret(web, capfd, name, says):
    lines = ad.read_jsonl(f"{web.replace('//', f'//me:{SECRET}@')}/{name}?signature={SECRET}")
    with pytest.raises(ad.AdryadError) as caught:
        lines.count()
    assert says in message_of(caught.value)
    assert SECRET not in message_of(caught.value) + repr(lines) + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("kind", "options"),
    [("jsonl", {"compression": "zstd"}), ("csv", {"compression": "gzip"}), ("parquet", {}), ("table", {})],
)
def test_every_format_goes_through_s3_and_back(bucket, kind, options):
    getattr(ad.from_iterable(ROWS, partitions=3), f"write_{kind}")(out := f"{bucket.url}/a b/out/", **options)
    assert getattr(ad, f"read_{kind}")(out).collect() == ROWS
    assert len(bucket.keys("a b/out/part-")) == 3


def test_parts_are_rewritten_to_one_schema_on_s3(bucket):
    rows = ad.from_iterable([{"k": "a/b", "x": 1}, {"k": None, "y": 2}], partitions=2)
    rows.write_parquet(out := f"{bucket.url}/out", partition_by="k")
    assert ad.read_parquet(out).collect() == [{"k": None, "x": None, "y": 2}, {"k": "a/b", "x": 1, "y": None}]
    assert len(beside_manifest(bucket.keys())) == 2


def test_storage_options_reach_the_workers_and_stay_out_of_sight(bucket, monkeypatch, capsys, jobs):
    options = {"key": "dummy", "secret": SECRET, "endpoint_url": bucket.server.endpoint}
    with serving(Response(status=403)) as refusing:
        monkeypatch.setenv("AWS_ENDPOINT_URL", refusing)
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        ad.range(3).write_text(bucket.url, storage_options=options)
        lines = ad.read_text(bucket.url, storage_options=options)
        assert lines.collect() == ["0", "1", "2"]
        assert SECRET not in f"{lines.explain()} {lines!r} {capsys.readouterr()} {jobs()}"
        with pytest.raises(ad.UsageError, match="storage_options"):
            ad.read_text(f"{bucket.url}/x", storage_options=options | {"endpoint_url": refusing}).count()


def test_awkward_partition_values_on_s3(bucket):
    values = ["..", "a/b", "*", "é z", "a::b", "?x=1", ""]
    ad.from_iterable(values).map(lambda k: {"k": k}).write_jsonl(out := f"{bucket.url}/o", partition_by="k")
    assert sorted(row["k"] for row in ad.read_jsonl(out).collect()) == sorted(values)
    assert all(key.startswith(("o/k=", "o/_adryad/")) for key in bucket.keys(""))


def test_split_reads(bucket):
    lines = [f"{n} é" * (n % 7) for n in range(200)]
    bucket.put("a.txt", "\r\n".join(lines).encode())
    assert ad.read_text(f"{bucket.url}/a.txt", split_size=501).collect() == lines


def test_listings_of_more_than_a_page(bucket):
    for n in range(1100):
        bucket.put(f"in/{n:04}.txt", b"%d" % n)
    found = ad.read_files(f"{bucket.url}/in/*99.txt").collect()
    assert found == [(f"{bucket.url}/in/{n:04}.txt", b"%d" % n) for n in range(99, 1100, 100)]
    assert any("continuation-token" in path for _, path in bucket.server.requests)


def test_a_large_part_is_uploaded_in_pieces(bucket):
    lines = ad.range(12_000, partitions=1).map(lambda n: f"{n:999}")
    lines.write_text(f"{bucket.url}/out", storage_options={"default_block_size": 5 << 20})
    (part,) = bucket.keys("out/part")
    assert bucket.get(part).decode() == "".join(f"{n:999}\n" for n in range(12_000))
    assert any("partNumber=2" in path for _, path in bucket.server.requests)


def test_a_missing_bucket_is_an_error_and_is_not_created(bucket, jobs):
    for path in ("", "/in", "/in/*.txt"):
        with pytest.raises(ad.InputNotFound, match="s3://misspelt"):
            ad.read_text(f"s3://misspelt{path}").count()
    with pytest.raises(ad.UsageError, match=r"s3://misspelt/out.*bucket"):
        ad.range(1).write_text("s3://misspelt/out")
    assert "misspelt" not in [each["Name"] for each in bucket.client.list_buckets()["Buckets"]]
    assert not jobs()
