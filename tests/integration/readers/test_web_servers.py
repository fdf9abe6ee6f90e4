"""Servers that are busy, break off, encode what they send, or serve no ranges."""

# ruff: noqa: F811

import gzip
import io
import time
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3_server import bucket, s3_server, serving  # noqa: F401
from werkzeug import Request, Response

import adryad as ad
from adryad.storage.filesystems import server_faults

ROWS = [{"n": n} for n in range(2000)]
LINES = [str(n) for n in range(2000)]
TEXT = "\n".join(LINES).encode()
pq.write_table(pa.Table.from_pylist(ROWS), _file := io.BytesIO(), row_group_size=200)
PARQUET = _file.getvalue()


def site(fault=lambda asked, response: None, ranges=True):
    """`fault` may give another response than the right one."""

    @Request.application
    def app(asked):
        if asked.path.endswith("/"):
            response = Response('<a href="a.txt">a</a>', mimetype="text/html")
        else:
            response = Response(data := PARQUET if "parquet" in asked.path else TEXT, headers={"ETag": '"1"'})
            response = response.make_conditional(asked, True, len(data)) if ranges else response
        return fault(asked, response) or response

    return serving(app)


def every_other(spoil):
    seen = []

    def fault(asked, response):
        seen.append(asked)
        return spoil(response) if len(seen) % 2 else None

    return fault


def test_passing_faults_at_every_step(monkeypatch, jobs):
    monkeypatch.setattr(server_faults, "FIRST_WAIT_SECONDS", 0.001)
    with site(every_other(lambda _: Response(status=500))) as url:
        assert ad.read_parquet(f"{url}/a.parquet", split_size=10**9).collect() == ROWS
    with site(every_other(lambda _: Response(status=502))) as url:
        assert ad.read_text(f"{url}/a.txt").collect() == LINES


def test_a_wait_is_as_long_as_the_server_asks():
    times = []

    def fault(asked, _):
        times.append(time.monotonic())
        return Response(status=429, headers={"Retry-After": "1"}) if len(times) == 1 else None

    with site(fault) as url:
        assert ad.read_text(f"{url}/*.txt").collect() == LINES
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "headers", "says"),
    [(503, {}, "still fails.*503"), (429, {"Retry-After": "7200"}, "a wait of 7200 s"), (404, {}, "404")],
)
def test_a_fault_that_stays_is_named(monkeypatch, status, headers, says):
    monkeypatch.setattr(server_faults, "PATIENCE_SECONDS", 0.05)
    with site(lambda *_: Response(status=status, headers=headers)) as url:
        with pytest.raises(ad.AdryadError, match=says) as caught:
            ad.read_parquet(f"{url}/a.parquet").count()
        assert isinstance(caught.value, ad.InputNotFound) == (status == 404)


def test_a_refusal_is_not_called_damage():
    with site(lambda asked, _: Response(status=403) if asked.method == "GET" else None) as url:
        with pytest.raises(ad.AdryadError, match="403") as caught:
            ad.read_parquet(f"{url}/a.parquet").count()
        assert "whole Parquet" not in str(caught.value)


@pytest.mark.parametrize("ranges", [True, False])
def test_an_answer_that_breaks_off_is_taken_up_again(monkeypatch, ranges):
    monkeypatch.setattr(server_faults, "FIRST_WAIT_SECONDS", 0.001)

    def cut(response):
        data = b"".join(response.response)
        return Response(iter([data[: len(data) // 2]]), response.status, response.headers)

    with site(every_other(cut), ranges) as url:
        assert ad.read_text(f"{url}/a.txt").collect() == LINES
        assert ad.read_parquet(f"{url}/a.parquet", split_size=10**9).collect() == ROWS


def test_a_busy_object_store(bucket):
    bucket.put("in/a.txt", TEXT)
    times = []

    def app(environ, respond):
        times.append(time.monotonic())
        busy = Response("<Error><Code>Busy</Code></Error>", 429, {"Retry-After": "1"})
        return (busy if times[-1] < times[0] + 1 else bucket.server)(environ, respond)

    with serving(app) as url:
        options = {"endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        assert ad.read_text(f"{bucket.url}/in", storage_options=options).collect() == LINES


def test_content_encodings():
    packed = gzip.compress(TEXT)
    pages = {
        "/stored.txt.gz": ("gzip", packed),
        "/old.txt.gz": ("x-gzip", packed),
        "/twice.txt.gz": ("gzip", gzip.compress(packed)),
        "/members.txt": ("gzip", gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:])),
        "/deflated.txt": ("deflate", zlib.compress(TEXT)),
        "/mislabelled.txt": ("UTF-8", TEXT),
        "/a.parquet": ("gzip", gzip.compress(PARQUET)),
    }

    @Request.application
    def app(asked):
        encoding, data = pages[asked.path]
        return Response(data, headers={"Content-Encoding": encoding}).make_conditional(asked, True, len(data))

    with serving(app) as url:
        texts = [url + name for name in pages if ".txt" in name]
        assert ad.read_text(texts).collect() == LINES * len(texts)
        assert ad.read_parquet(f"{url}/a.parquet", split_size=999).collect() == ROWS


def test_without_ranges_a_file_is_not_fetched_for_each_split():
    methods = []
    with site(lambda asked, _: methods.append(asked.method), ranges=False) as url:
        assert ad.read_parquet(f"{url}/a.parquet", split_size=999).map(dict).collect() == ROWS
    assert methods.count("GET") <= 2


def test_a_server_that_refuses_head():
    with site(lambda asked, _: Response(status=403) if asked.method == "HEAD" else None) as url:
        assert ad.read_parquet(f"{url}/a.parquet", split_size=9999).collect() == ROWS
