"""A job reads each file as it was listed, or fails."""

# ruff: noqa: F811

import gzip
import io
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3_server import bucket, s3_server, serving  # noqa: F401
from werkzeug import Request, Response

import adryad as ad


def parquet_of(word, rows=5000):
    table = pa.table({"word": [word] * rows})
    pq.write_table(table, data := io.BytesIO(), compression="none", store_schema=False)
    return data.getvalue()


FORMATS = {
    "a.txt": (ad.read_text, lambda word: f"{word}\n".encode() * 20_000),
    "small.txt": (ad.read_text, lambda word: f"{word}\n".encode()),
    "a.csv": (ad.read_csv, lambda word: b"word\n" + f"{word}\n".encode() * 20_000),
    "a.jsonl.gz": (ad.read_jsonl, lambda word: gzip.compress(f'"{word}"\n'.encode())),
    "a.parquet": (ad.read_parquet, parquet_of),
    "a.bin": (ad.read_files, str.encode),
}


@pytest.fixture
def after_listing(monkeypatch):
    """Call it with what another program does once a job is planned, before any of it has run."""
    from adryad.client.job import Job

    def arrange(change):
        start = Job.__init__

        def late(*arguments, **keywords):
            monkeypatch.setattr(Job, "__init__", start)
            change()
            start(*arguments, **keywords)

        monkeypatch.setattr(Job, "__init__", late)

    return arrange


def swap(path, data):
    """As `rsync -t` does it."""
    before = path.stat()
    (new := path.with_name(".new")).write_bytes(data)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.rename(path)


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def fails_naming(name):
    return pytest.raises(ad.JobFailed, match=f"{name} was changed or overwritten")


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_replaced_on_a_disk(tmp_path, after_listing, name):
    read, data_of = FORMATS[name]
    (path := tmp_path / name).write_bytes(data_of("old"))
    after_listing(lambda: swap(path, data_of("new")))
    with fails_naming(name):
        read(path).collect()


@pytest.mark.parametrize(
    "new",
    [b"old\n" * 19_000, b"new\n" * 21_000, b"old\n" * 9999 + b"new\n" + b"old\n" * 10_000],
    ids=["cut", "longer", "in the middle"],
)
def test_a_file_that_is_rewritten_in_place_while_it_is_open(tmp_path, new):
    (path := tmp_path / "a.txt").write_bytes(b"old\n" * 20_000)

    def rewrite(line):
        if not (flag := tmp_path / "done").exists():
            flag.touch()
            path.write_bytes(new)
        return line

    with fails_naming("a.txt"):
        ad.read_text(path, split_size=10**9).map(rewrite).collect()


def test_a_file_that_duckdb_reads_for_itself(tmp_path):
    """The first file is replaced after it was opened to plan the scan, and before the query runs."""
    (path := tmp_path / "a.parquet").write_bytes(parquet_of("old"))
    (other := tmp_path / "b.parquet").write_bytes(parquet_of("old"))
    new = parquet_of("new")

    def arm(_):
        def on_event(event, arguments):
            if event == "open" and arguments[0] == str(other) and path.read_bytes() != new:
                swap(path, new)

        sys.addaudithook(on_event)

    with ad.local(workers=1, columnar=True):
        ad.range(1).map(arm).collect()
        with fails_naming("a.parquet"):
            ad.read_parquet(tmp_path, split_size=10**9).count_by("word").collect()


@pytest.mark.parametrize(("lines", "split_size"), [(0, None), (3, None), (20_000, 30_000)])
def test_a_log_that_grows_is_read_as_it_was_listed(tmp_path, after_listing, lines, split_size):
    expected = list(map(str, range(lines)))
    (path := tmp_path / "a.log").write_text("".join(f"{line}\n" for line in expected))
    after_listing(lambda: append(path, b"later\nand half a li"))
    log = ad.read_text(path, split_size=split_size)
    assert log.collect() == expected
    assert log.collect() == [*expected, "later", "and half a li"]


def test_a_link_or_a_chmod_is_no_change(tmp_path, after_listing):
    (path := tmp_path / "a.txt").write_bytes(b"old\n" * 20_000)
    after_listing(lambda: (path.chmod(0o400), os.link(path, tmp_path / "b.txt")))
    assert ad.read_text(path).count() == 20_000


def test_a_replay_reads_the_mended_file(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("1\n{\n")
    with pytest.raises(ad.JobFailed) as caught:
        ad.read_jsonl(path).collect()
    path.write_text("1\n22\n")
    saved = next(word for word in str(caught.value).split() if word.endswith(".failure"))
    ran = subprocess.run([sys.executable, "-m", "adryad", "replay", saved], capture_output=True, text=True)
    assert ran.returncode == 0, ran


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_an_object_that_is_replaced(bucket, after_listing, name):
    read, data_of = FORMATS[name]
    bucket.put(f"in/{name}", data_of("old"))
    after_listing(lambda: bucket.put(f"in/{name}", data_of("new")))
    with fails_naming(name):
        read(f"{bucket.url}/in").collect()


def test_an_object_that_is_replaced_while_it_is_open(bucket, after_listing):
    def replace(method, _):
        if method == "GET":
            bucket.put("a.txt", b"new\n")

    bucket.put("a.txt", b"old\n")
    after_listing(lambda: setattr(bucket.server, "refuses", replace))
    with fails_naming("a.txt"):
        ad.read_text(f"{bucket.url}/a.txt").collect()


@pytest.mark.parametrize(("name", "ranges"), [("a.csv", True), ("a.parquet", True), ("a.parquet", False)])
def test_a_web_file_that_is_replaced(after_listing, name, ranges):
    (read, data_of), words = FORMATS[name], ["old"]

    @Request.application
    def app(asked):
        response = Response(data := data_of(words[-1]), headers={"ETag": f'"{words[-1]}"'})
        return response.make_conditional(asked, True, len(data)) if ranges else response

    after_listing(lambda: words.append("new"))
    with serving(app) as url, fails_naming(name):
        read(f"{url}/{name}").collect()


def test_a_page_that_is_made_for_each_request_is_read():
    @Request.application
    def app(_):
        return Response(b"a\n", headers={"ETag": os.urandom(8).hex()})

    with serving(app) as url:
        assert ad.read_text(f"{url}/now").collect() == ["a"]
