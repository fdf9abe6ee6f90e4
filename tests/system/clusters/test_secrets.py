"""Saved failures and the manager's journal hold no secret, and work without."""

import base64
import http.server
import io
import json
import re
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from cluster_support import Site, write_files
from postgres_server import PASSWORD, postgres_server, programs
from support import ADRYAD, FIXTURES, PATIENCE, run, run_script

import adryad as ad

REPLAY = (*ADRYAD, "replay")


def saved_in(message):
    return Path(re.search(r"adryad replay --pdb (\S+)", str(message))[1])


def all_in(data):
    """With what any archive in it holds."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        inner = [archive.read(name) for name in archive.namelist()]
        return b"".join(each + all_in(each) for each in inner)
    return b""


def stored(path):
    with zipfile.ZipFile(path) as archive:
        modules = msgspec.msgpack.decode(archive.read("contents"))["archive"]
    return all_in(path.read_bytes()) + all_in(modules)


def test_replay_takes_variables_and_captured_secrets_from_its_own_environment(tmp_path):
    write_files(tmp_path, {"config.py": "import os\nLOGIN = os.environ.get('ODD_NAME', '').encode()\n"})
    script = """
        import os, config
        HEADERS = {"Authorization": "Bearer " + os.environ.pop("API_KEY")}
        LOGIN = config.LOGIN
        def call(n):
            raise ValueError(HEADERS["Authorization"], LOGIN, os.environ.get("MODE"), "ftp://me:made-up-0@host")
        ad.range(1).map(call).collect()
    """
    variables = {"API_KEY": "made-up-1", "ODD_NAME": "made-up-2", "MODE": "made-up-3", "UNUSED": "made-up-4"}
    saved = saved_in(run_script(tmp_path, script, env=variables, status=1).stderr)
    assert b"made-up" not in stored(saved)
    advice, error = run(tmp_path, *REPLAY, saved, status=1).stderr.split("failed again")
    assert set(re.findall(r"^  (\w+):", advice, re.M)) == {"API_KEY", "ODD_NAME", "MODE", "ADRYAD_SECRET_1"}
    assert "('Bearer __withheld_API_KEY__', b'__withheld_ODD_NAME__', None," in error
    others = {
        "API_KEY": "a longer key than before",
        "ODD_NAME": "é",
        "MODE": "on",
        "ADRYAD_SECRET_1": "you:pw",
    }
    said = run(tmp_path, *REPLAY, saved, env=others, status=1).stderr
    assert repr(("Bearer a longer key than before", "é".encode(), "on", "ftp://you:pw@host")) in said
    assert "holds no secrets" not in said


def test_records_that_hold_a_secret_are_not_saved(monkeypatch):
    monkeypatch.setenv("API_KEY", key := "made-up-key")
    for records in (ad.from_iterable([key]), ad.range(2).map(lambda n: key).hash_partition(len, 2)):
        with pytest.raises(ad.JobFailed, match=r"not saved for replay: its data holds a secret \(API_KEY\)"):
            records.map(int).collect()


@pytest.fixture
def guarded_url():
    class Guarded(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            login = "Basic " + base64.b64encode(b"me:made-up-login").decode()
            given = self.path, self.headers["Authorization"], self.headers["X-Key"]
            self.send_response(200 if given == ("/n.txt?s=made-up-query", login, "made-up-header") else 403)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"x\n" * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *words):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://me:made-up-login@127.0.0.1:{server.server_port}/n.txt?s=made-up-query"
        server.shutdown()


def test_replay_is_told_how_to_reach_a_signed_url(tmp_path, guarded_url):
    options = {"headers": {"X-Key": "made-up-header"}}
    script = f"ad.read_jsonl({guarded_url!r}, storage_options={options}).collect()"
    saved = saved_in(run_script(tmp_path, script, status=1).stderr)
    assert b"made-up" not in stored(saved)
    said = run(tmp_path, *REPLAY, saved, status=1).stderr
    assert "n.txt, line 1" not in said
    login, query = (re.search(rf"(\w+): the {each} of http://127", said)[1] for each in ("login", "query"))
    assert "ADRYAD_STORAGE_OPTIONS: " in said
    given = {
        login: "me:made-up-login",
        query: "s=made-up-query",
        "ADRYAD_STORAGE_OPTIONS": json.dumps(options),
    }
    assert "n.txt, line 1" in run(tmp_path, *REPLAY, saved, env=given, status=1).stderr


@pytest.mark.skipif(not programs(), reason="PostgreSQL is not installed")
def test_replay_takes_a_databases_password_from_its_own_environment(tmp_path, monkeypatch):
    def saved_failure():
        with pytest.raises(ad.JobFailed) as caught:
            ad.read_sql(url, "numbers", partitions=1).map(lambda row: 1 / row["n"]).collect()
        saved = saved_in(caught.value)
        assert PASSWORD.encode() not in stored(saved)
        return saved

    with postgres_server() as url:
        ad.from_iterable([{"n": 0}]).write_sql(url, "numbers")
        saved = saved_failure()
        said = run(tmp_path, *REPLAY, saved, status=1).stderr
        assert "ADRYAD_DATABASE_PASSWORD: the password of postgresql+psycopg://127.0.0.1" in said
        assert "ZeroDivisionError" not in said
        given = {"ADRYAD_DATABASE_PASSWORD": PASSWORD}
        assert "ZeroDivisionError" in run(tmp_path, *REPLAY, saved, env=given, status=1).stderr
        monkeypatch.setenv("SHOP", url)
        assert "ZeroDivisionError" in run(tmp_path, *REPLAY, saved_failure(), status=1).stderr


def test_a_failure_of_version_1_says_what_it_holds(tmp_path):
    said = run(tmp_path, *REPLAY, FIXTURES / "v1.failure", status=2).stderr
    assert "saved by adryad 0.1.0 on Python 3.13" in said
    assert "/tmp/project/job.py, and failed 3 time(s)" in said
    assert "map(share at job.py:4)" in said
    assert re.search(r"input 1 has \d+ record\(s\): \(", said)
    assert "made-up-key" not in said


def test_a_new_manager_gets_from_the_script_what_its_journal_lacks(tmp_path, guarded_url):
    """The daemon goes with the manager, so records are made again from a job that the script has released."""
    script = """
        import os, sys
        KEY = os.environ["API_KEY"]
        def sign(text):
            return int(text) + len(KEY) + len("made-up-literal")
        bad = ad.Quarantine("bad.jsonl")
        first = ad.from_iterable(["1", "made-up-record", "2"]).map(sign, on_error=bad).persist()
        second = first.map(abs).persist()
        second.write_jsonl("out", storage_options={"secret": "made-up-option"})
        ad.read_text(os.environ["URL"], storage_options={"headers": {"X-Key": "made-up-header"}}).count()
        first.unpersist()
        try:
            ad.range(1).map(lambda n: int(KEY)).collect()
        except ad.JobFailed:
            print("ready", flush=True)
        sys.stdin.readline()
        print(second.collect())
    """
    journal = tmp_path / "state/journal"
    with Site(tmp_path, API_KEY="made-up-key", URL=guarded_url) as site:
        options = "--state", journal.parent, "--dashboard-at", "off"
        manager, daemon = site.start_manager(*options), site.start_daemon("a")
        with site.submitting(tmp_path, script) as client:
            assert client.stdout.readline() == "ready\n"
            daemon.process.kill()
            manager.wait_for("has left")
            manager.process.terminate()
            manager.process.wait()
            assert b"made-up" not in journal.read_bytes()
            assert b"PK\3\4" not in journal.read_bytes()
            site.start_manager(*options)
            site.start_daemon("b")
            assert client.communicate("\n", PATIENCE)[0] == "[27, 28]\n"
