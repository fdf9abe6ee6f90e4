"""`Retry` waits as long as a service asks, with real clients against a real server."""

import threading
import time
import urllib.request
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import LOCAL, eventually, run_script

import adryad as ad


class Service(ThreadingHTTPServer):
    """Echoes a number, unless `refuses(number)` gives the headers of a 429."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.refuses = [], lambda number: None

    def times_of(self, number):
        return [when for each, when in self.requests if each == number]

    def refuse_first(self, times, headers):
        self.refuses = lambda number: headers if len(self.times_of(number)) <= times else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((number := int(self.path[1:]), time.monotonic()))
        headers = self.server.refuses(number)
        self.send_response_only(200 if headers is None else 429)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(self.path) - 1)
        self.end_headers()
        self.wfile.write(self.path[1:].encode())


@pytest.fixture
def service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.shutdown()


def client(name, url):
    """Closures travel by value, so the workers need not import this module."""

    def by_urllib(n):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/{n}") as response:
            return int(response.read())

    async def by_aiohttp(n):
        import aiohttp

        async with aiohttp.request("GET", f"{url}/{n}", raise_for_status=True) as response:
            return int(await response.read())

    def by_httpx(n):
        import httpx

        return httpx.get(f"{url}/{n}", trust_env=False, verify=False).raise_for_status().json()

    def by_requests(n):
        import requests

        with requests.Session() as session:
            session.trust_env = False
            (response := session.get(f"{url}/{n}")).raise_for_status()
            return response.json()

    def by_wrapper(n):
        try:
            return by_urllib(n)
        except OSError as error:
            raise RuntimeError("over the quota") from error

    return locals()[f"by_{name}"]


@pytest.mark.parametrize("name", ["aiohttp", "httpx", "requests", "urllib", "wrapper"])
def test_a_wait_is_kept_and_uses_up_no_try(service, name):
    service.refuse_first(2, {"retry-after": "0.1"})
    assert ad.range(1).map(client(name, service.url), retries=ad.Retry(1, backoff=0)).collect() == [0]
    first, second, third = service.times_of(0)
    assert min(second - first, third - second) > 0.099


def test_a_date_is_read_by_the_servers_clock(service):
    service.refuse_first(1, {"Date": formatdate(0, usegmt=True), "Retry-After": formatdate(90, usegmt=True)})
    with pytest.raises(
        ad.JobFailed, match=r"told to wait 1\.5 min \(HTTPError\), and its `max_wait` is 1 min"
    ):
        ad.range(1).map(client("urllib", service.url), retries=ad.Retry(1, max_wait=60)).collect()


@pytest.mark.parametrize(
    ("header", "requests"), [("0", 4), (formatdate(0), 4), ("soon", 2), ("-1", 2), ("nan", 2), ("", 2)]
)
def test_a_header_that_means_nothing_leaves_the_usual_tries(service, tmp_path, header, requests):
    service.refuse_first(3, {"Retry-After": header})
    options = {"retries": ad.Retry(1, backoff=0), "on_error": ad.Quarantine(tmp_path / "bad.jsonl")}
    assert ad.range(1).map(client("urllib", service.url), **options).collect() == [0] * (requests == 4)
    assert len(service.requests) == requests


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "rate": 1000}], ids=str)
def test_one_refusal_pauses_the_other_worker_and_later_vertices(service, options):
    """Records 0 and 1 are with different workers. Only the first is refused, and the other outlasts that."""

    def refuses(number):
        if number == 0 and len(service.times_of(0)) == 1:
            eventually(lambda: service.times_of(1))
            refused.append(time.monotonic())
            return {"Retry-After": "0.8"}
        if number == 1:
            eventually(lambda: refused and time.monotonic() > refused[0] + 0.5)
        return None

    refused, service.refuses = [], refuses
    calls = ad.range(6, partitions=6).map(client("urllib", service.url), retries=ad.Retry(0), **options)
    assert calls.collect() == list(range(6))
    assert not [number for number, when in service.requests if 0.4 < when - refused[0] < 0.79]


def test_a_running_vertex_hears_of_another_workers_refusal(service):
    def refuses(number):
        if number == 0 and len(service.times_of(0)) == 1:
            eventually(lambda: service.times_of(2))
            refused.append(time.monotonic())
            return {"Retry-After": "0.8"}
        if number == 2:
            eventually(lambda: refused and time.monotonic() > refused[0] + 0.5)
        return None

    refused, service.refuses = [], refuses
    assert ad.range(4, partitions=2).map(client("urllib", service.url), retries=1).collect() == [0, 1, 2, 3]
    assert service.times_of(3)[0] - refused[0] > 0.79


def test_a_service_that_always_refuses_is_told_of_and_fails_the_job_with_no_quarantine(service, tmp_path):
    service.refuses = lambda number: {"Retry-After": "0.1"}
    said = run_script(
        tmp_path,
        f"""
        from urllib.request import ProxyHandler, build_opener

        def fetch(n):
            return build_opener(ProxyHandler({{}})).open("{service.url}/0").read()

        ad.range(4).map(fetch, retries=ad.Retry(2, max_wait=0.4), on_error=ad.Quarantine("bad.jsonl")).count()
        """,
        command=(*LOCAL, "--daemons", "1"),
        status=1,
    ).stderr
    assert said.count("is paused, as it was told to wait") == 1
    assert "max_wait=" in said
    assert "record(s) failed" not in said


def test_one_record_that_is_always_refused_is_quarantined(service, tmp_path):
    def refuses(number):
        if number == 0:
            eventually(lambda: service.times_of(1) and service.times_of(2))
            return {"Retry-After": "0.05"}
        eventually(lambda: len(service.times_of(0)) > 1)
        return None

    service.refuses = refuses
    retry, bad = ad.Retry(0, max_wait=0.5), ad.Quarantine(tmp_path / "bad.jsonl")
    fetch = client("urllib", service.url)
    calls = ad.range(3, partitions=1).map(fetch, concurrency=3, retries=retry, on_error=bad)
    assert calls.collect() == [1, 2]


def test_on_and_wait_may_be_functions(service):
    def fetched(**keywords):
        service.requests.clear()
        return ad.range(1).map(client("urllib", service.url), retries=ad.Retry(1, **keywords)).collect()

    service.refuse_first(3, {"X-Reset": "0.01", "Retry-After": "9999"})
    assert fetched(
        on=lambda error: error.code == 429, wait=lambda error: float(error.headers["X-Reset"])
    ) == [0]
    service.refuses = lambda number: {"Retry-After": "9999"}
    for keywords, message in [
        ({"on": lambda error: error.code == 503}, "HTTP Error 429"),
        ({"wait": lambda error: None, "backoff": 0}, "HTTP Error 429"),
        ({"on": lambda error: error.statues}, "the `on` function of `Retry` raised AttributeError"),
        ({"wait": lambda error: error.headers["Retry-After"]}, "must give seconds or None, not '9999'"),
        ({}, "told to wait 2.78 h"),
    ]:
        with pytest.raises(ad.JobFailed, match=message):
            fetched(**keywords)


@pytest.mark.parametrize("keywords", [{"wait": 5}, {"on": int}, {"on": "429"}, {"max_wait": 0}])
def test_bad_keywords_are_refused(keywords):
    with pytest.raises(ad.UsageError, match=f"`{min(keywords)}`"):
        ad.Retry(1, **keywords)
