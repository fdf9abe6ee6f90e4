"""The dashboard, its metrics, the report and the profile."""

import json
import os
import re
import shutil
import signal
import traceback
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cluster_support import Site
from prometheus_client.parser import text_string_to_metric_families
from support import LOCAL, PATIENCE, run_script, started, wait_for_workers, write_script

import adryad as ad
from adryad.monitor import analysis, history, views
from adryad.monitor.history import History
from adryad.runtime.diagnostics import profiler
from adryad.wire.messages import AttemptEvent, Edge, JobEvent, Line

OFFLINE = [
    f"--{name}"
    for name in (
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-quic",
        "no-first-run",
    )
]
MARKUP = "</script><script>document.title='hacked'</script><img src=x>"
HOSTILE = f"""
    MARKUP = {MARKUP!r}
    def check(record):
        ad.context().counter(MARKUP).add(1)
        ad.context().counter("endless").add(float("inf"))
        print(MARKUP, flush=True)
        if record == MARKUP:
            raise ValueError("no good")
        return record
    check.__name__ = check.__qualname__ = "<script>step"
    ad.from_iterable(["fine"]).map(check).collect()
    ad.from_iterable([MARKUP]).map(check).collect()
"""


@pytest.fixture(scope="module")
def browser():
    """It ends with the module, as Playwright holds an event loop that async tests would trip over."""
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("this needs Chromium, as `chromium` on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    errors = []
    page = browser.new_page()
    page.set_default_timeout(1000 * PATIENCE)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.url = site.start_manager().wait_for(r"dashboard is at (\S+)\n")[1]
        site.key = site.url.partition("key=")[2]
        site.start_daemon("steady")
        yield site


def ask(url, path, method="GET", bearer=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    try:
        connection.request(method, path, headers={"Authorization": f"Bearer {bearer}"} if bearer else {})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def jobs_in(report):
    return json.loads(re.search(r'id="data">(.*?)</script>', report.read_text())[1])["jobs"]


def reported(folder, text, *options, status=0):
    run_script(folder, text, command=(*LOCAL, "--report", "r.html", *options), status=status)
    return jobs_in(folder / "r.html")


def shown(page, section, text):
    found = page.get_by_label(section, exact=True).get_by_text(text).first
    found.wait_for()
    return found


def check_hostile_jobs(page):
    for state, sections in (("finished", ("Counters", "Log")), ("failed", ("Failure", "Log"))):
        page.get_by_role("row").filter(has_text="<script>step").filter(has_text=state).locator("a").click()
        assert "<script>step" in shown(page, "Stages", "<script>step").inner_text()
        for section in sections:
            assert "<script>document.title" in shown(page, section, "<script>document.title").inner_text()
        assert (page.title(), page.locator("main script, main img").count()) == ("adryad", 0)
        if state == "finished":
            page.get_by_role("link", name="Jobs").click()
    errors = page.get_by_label("Errors")
    assert re.match(r"ValueError: no good.*3 times", errors.locator("summary").inner_text())
    assert not errors.locator("pre").is_visible()
    errors.locator("summary").click()
    assert 'raise ValueError("no good")' in errors.locator("pre").inner_text()


def test_a_running_job_updates(site, page, tmp_path):
    script = """
        import os, time
        def held(number):
            while not os.path.exists("go"):
                time.sleep(0.01)
            os.remove("go")
        ad.from_iterable(range(2), partitions=2).map(held).collect()
    """
    with site.submitting(tmp_path, script) as process:
        page.goto(site.url)
        page.get_by_role("row").filter(has_text="held").locator("a").click()
        shown(page, "Summary", "0 of 2")
        (tmp_path / "go").touch()
        shown(page, "Summary", "1 of 2")
        (tmp_path / "go").touch()
        shown(page, "Summary", "finished")
        assert process.wait(PATIENCE) == 0
    assert page.get_by_label("Timeline").locator("rect").count() == 2


def test_a_killed_daemon_shows(site, page):
    doomed = site.start_daemon("doomed", "--rack", "far")
    page.goto(site.url)
    row = page.get_by_label("Daemons").get_by_role("row").filter(has_text="far")
    assert row.locator(".state").inner_text() == "ready"
    doomed.process.kill()
    assert row.locator(".lost").inner_text() == "lost"


def test_the_dashboard_shows_users_text_as_text_and_opens_a_traceback(site, page, tmp_path):
    assert "ValueError: no good" in site.submit(tmp_path, HOSTILE, status=1).stderr
    page.goto(site.url)
    check_hostile_jobs(page)


def test_so_does_the_report_which_asks_for_nothing(page, tmp_path):
    _, failed = reported(tmp_path, HOSTILE, status=1)
    assert "failed or stopped" in dict(failed["phases"])
    assert (tmp_path / "r.html").stat().st_mode & 0o077 == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "r.html").as_uri())
    check_hostile_jobs(page)
    assert requests == [address]


@pytest.mark.parametrize("path", ["/", "/cluster", "/metrics", f"/jobs/{'0' * 14}"])
def test_only_its_own_key_opens_it_and_only_to_read(site, path):
    token = site.token_file.read_text().strip()
    for query, bearer in (
        ("", None),
        ("?key=", None),
        ("?key=%ff%00", None),
        ("", token),
        (f"?key={token}", None),
    ):
        assert ask(site.url, path + query, bearer=bearer)[0] == 403
    assert ask(site.url, path, bearer=site.key)[0] == (404 if "jobs" in path else 200)
    for method in ("POST", "PUT", "DELETE"):
        assert ask(site.url, path, method, site.key)[0] == 405


def test_it_is_on_loopback_unless_it_is_off(site, tmp_path):
    assert urlsplit(site.url).hostname == "127.0.0.1"
    with Site(tmp_path) as other:
        manager = other.start_manager("--dashboard-at", "off")
        assert other.status()["jobs"] == []
        manager.process.terminate()
        assert manager.process.wait(PATIENCE) == 0
        assert "dashboard" not in manager.log


def test_local_serves_it_and_its_metrics_count_right(tmp_path):
    script = """
        import os
        def once(number):
            if number == 0 and not os.path.exists("failed"):
                open("failed", "w").close()
                raise OSError("once")
            return number
        ad.from_iterable(range(100), partitions=4).map(once).collect()
        print(flush=True)
        input()
    """
    command = (*LOCAL, "--dashboard", write_script(tmp_path, script))
    with started(tmp_path, *command, env={"ADRYAD_DASHBOARD_KEY": "chosen"}) as process:
        url = re.search(r"http://127\.0\.0\.1:\S+", process.stderr.readline())[0]
        process.stdout.readline()
        _, text = ask(url, "/metrics", bearer="chosen")
        process.communicate("\n", PATIENCE)
    assert "chosen" not in url
    figures = {
        (each.name, each.labels.get("outcome")): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert [figures["adryad_attempts_total", each] for each in ("won", "failed", "lost")] == [4, 1, 0]
    assert figures["adryad_records_total", None] == 100
    assert (figures["adryad_daemons", None], figures["adryad_daemon_workers", None]) == (1, 2)


def test_the_report_of_a_script_with_no_job(tmp_path):
    assert reported(tmp_path, "") == []


def test_the_report_of_an_interrupted_job(tmp_path):
    script = "from support import hang\nad.from_iterable(['.']).map(hang).collect()"
    with started(tmp_path, *LOCAL, "--report", "r.html", write_script(tmp_path, script)) as process:
        wait_for_workers(tmp_path)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    (job,) = jobs_in(tmp_path / "r.html")
    assert job["state"] == "cancelled"
    assert [span[3] for lane in job["lanes"] for span in lane["spans"]] == ["stopped"]


SPIN = """
    import time
    def spin(seconds):
        until = time.process_time() + seconds
        while time.process_time() < until: sum(n for n in range(1000))
"""


def test_advice_on_a_hot_key_and_a_slow_function(tmp_path):
    script = f"""{SPIN}
    rows = ad.from_iterable(range(4000), partitions=4).map(lambda n: 0 if n % 4 else n % 100)
    rows.group_by(lambda n: n).map_groups(lambda group: spin(len(list(group)) / 5000)).collect()
    """
    (job,) = reported(tmp_path, script, "--profile")
    advice = dict(each.split(": ", 1) for each in job["advice"])
    assert "map_groups" in advice["A hot key"]
    assert "`spin in job.py`" in advice["A slow function"]
    assert job["hottest"][0][0].startswith("spin at job.py:6")
    assert [each["stage"] for each in job["path"]] == [each["number"] for each in job["stages"]]


def test_advice_on_too_little_memory(tmp_path):
    script = (
        "ad.from_iterable(range(4000)).map(lambda n: "
        "f'{n:20000}').group_by(str).map_groups(list).map(len).collect()"
    )
    jobs = reported(tmp_path, script, "--workers", 1, "--memory", "64M")
    assert any(each.startswith("Too little memory") for job in jobs for each in job["advice"])


def test_a_profile_names_the_hot_line(tmp_path):
    script = f"{SPIN}\n    ad.from_iterable([0.2]).map(spin).collect()"
    said = run_script(tmp_path, script, command=(*LOCAL, "--profile")).stderr
    assert re.search(r"hottest lines.*\n.* s  spin at job.py:6  while time", said)


def attempt(number, stage=0, began=0.0, ended=1.0, *, state="won", worker=0, vertex=None, **more):
    vertex = number if vertex is None else vertex
    return AttemptEvent(number, vertex, stage, "host", worker, state, began, ended, **more)


def event(attempts=(), *, job=1, state="finished", edges=(), lines=(), seconds=None):
    stages = [
        (f"stage {number}", sum(each.stage == number for each in attempts))
        for number in range(1 + max((each.stage for each in attempts), default=0))
    ]
    seconds = seconds or max((each.ended for each in attempts), default=0)
    return JobEvent(job, "job.py#1", state, seconds, stages, list(edges), list(attempts), list(lines))


def shuffle(source, target):
    return Edge(source, target, "all-to-all", "file")


def test_the_critical_path_follows_the_slower_side_of_a_join():
    attempts = [attempt(0, 0, 0, 2), attempt(1, 1, 0, 1), attempt(2, 1, 0, 5), attempt(3, 2, 5, 6)]
    job = History().add(event(attempts, edges=[shuffle(0, 2), shuffle(1, 2)]))
    assert [each.number for each in analysis.critical_path(job)] == [2, 3]


@pytest.mark.parametrize(
    ("phases", "headings"),
    [
        ({"user code": 1, "waiting": 9}, ["Waiting"]),
        ({"user code": 1, "waiting for a core": 9}, ["A slow function", "Too few cores"]),
        ({"serializing": 9, "parsing": 1}, ["Large records"]),
        ({"parsing": 10}, []),
    ],
)
def test_advice_tells_a_busy_machine_from_a_slow_service(phases, headings):
    job = History().add(event([attempt(0, ended=10, phases=phases)]))
    assert [each.partition(":")[0] for each in analysis.advice(job)] == headings


@pytest.mark.parametrize(
    ("records", "is_hot"), [((75, 25), True), ((60, 10, 10, 10, 10), True), ((30, 20, 25), False)]
)
def test_a_key_with_half_the_rows_is_hot(records, is_hot):
    readers = [
        attempt(1 + place, 1, 0, 2 + count / 100, records=count) for place, count in enumerate(records)
    ]
    job = History().add(event([attempt(0), *readers], edges=[shuffle(0, 1)]))
    assert any(each.startswith("A hot key") for each in analysis.advice(job)) == is_hot


def test_a_vertex_that_runs_twice_counts_once():
    twice = [attempt(number, vertex=0, records=5, counters={"seen": 5}) for number in range(2)]
    backup = attempt(2, vertex=0, state="stopped", records=5, counters={"seen": 5})
    job = History().add(event([*twice, backup], state="running"))
    assert (job.counters, job.stages[0].records) == ({"seen": 5}, 5)


def test_an_error_leads_with_the_exception_that_was_raised_last():
    errors = ["its worker died"]
    for raised in (RuntimeError("second\nline"), ExceptionGroup("many", [OSError()])):
        with pytest.raises(Exception) as caught:
            raise raised from KeyError("first")
        errors.append(f"{''.join(traceback.format_exception(caught.value))}The record was 1")
    job = History().add(event([attempt(n, state="failed", error=text) for n, text in enumerate(errors)]))
    assert [each["headline"] for each in views.detail(job)["errors"]] == [
        "its worker died",
        "RuntimeError: second",
        "ExceptionGroup: many (1 sub-exception)",
    ]


def test_an_attempt_of_no_known_worker_takes_a_free_lane():
    attempts = [attempt(0, ended=9), attempt(1, worker=1), attempt(2, 0, 2, 3, worker=-1, state="lost")]
    lanes = views.detail(History().add(event(attempts)))["lanes"]
    assert [(each["worker"], len(each["spans"])) for each in lanes] == [(0, 1), (1, 2)]


@pytest.mark.parametrize(("workers", "failing"), [(8, 0), (8, 3), (400, 3)])
def test_the_view_of_43000_vertices_stays_small(workers, failing):
    attempts = []
    for number in range(43_000):
        began, fails = number // workers, failing and number % failing == 0
        error = f"Traceback (most recent call last):\n  File job.py\nKeyError: {number}" if fails else ""
        state = "failed" if fails else "won"
        attempts.append(
            attempt(number, 0, began, began + 1, state=state, worker=number % workers, error=error)
        )
    job = History().add(event(attempts))
    view = views.detail(job)
    assert len(json.dumps(view)) < 400_000
    assert view["workers"] == workers
    spans = [span for lane in view["lanes"] for span in lane["spans"]]
    assert sum(span[4] for span in spans) == sum(each.worker < views.MOST_LANES for each in attempts)
    assert [(each["headline"], each["count"]) for each in view["errors"]] == [("KeyError: 0", 14_334)] * bool(
        failing
    )


def test_history_is_bounded_and_keeps_what_runs_or_failed(monkeypatch):
    past = History()
    past.add(event(job=0, state="running", lines=[Line(0, "text")] * 2 * history.MOST_LINES))
    past.add(event(job=1, state="failed"))
    for number in range(2, 2 * history.MOST_JOBS):
        past.add(event([attempt(0, ended=0.1)], job=number))
    assert len(past.jobs) == history.MOST_JOBS
    assert {0, 1, number} <= past.jobs.keys()
    assert len(past.jobs[0].lines) == history.MOST_LINES
    monkeypatch.setattr(history, "MOST_ATTEMPTS", 10)
    past.add(event([attempt(number) for number in range(11)], job=0))
    assert list(past.jobs) == [0]


def test_the_profiler_sorts_time_by_files_that_exist():
    package = Path(ad.__file__).parent
    files = [str(path.relative_to(package)) for path in package.rglob("*.py")]
    starts = [start for each in profiler.PHASES.values() for start in each if not start.startswith("<")]
    assert [start for start in starts if not any(file.startswith(start) for file in files)] == []
