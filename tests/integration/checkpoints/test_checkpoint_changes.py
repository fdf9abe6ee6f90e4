"""What a function reads unannounced, what a checkpoint keeps of secrets, and what outlasts an upgrade."""
# ruff: noqa: F811

import io
import re
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from cluster_support import Site, write_files
from support import ADRYAD, FIXTURES, LOCAL, PYTHON, files_in, run
from test_checkpoint import job  # noqa: F401

import adryad as ad

KEPT = FIXTURES / "checkpoint-v1"

READINGS = """
    import importlib, pathlib, runpy, sqlite3, subprocess, tokenize
    import configured, installed, pyarrow

    ALL = "select * from t"

    def each(name, function):
        show(name, int(ad.range(1).map(function).first()))

    each("weights", lambda n: open(f"{n}.pth").read())
    each("source", lambda n: pathlib.Path(f"{n}.py").read_text()[-1])
    each("tokenized", lambda n: tokenize.open(f"tokenized{n}.py").read()[-1])
    each("run", lambda n: runpy.run_path(f"run{n}.py")["n"])
    each("plugin", lambda n: importlib.import_module(f"plugin{n}").n)
    each("logged", lambda n: sqlite3.connect(f"file:a%20{n}?mode=ro", uri=True).execute(ALL).fetchone()[0])
    each("exists", lambda n: 1 + os.path.exists(f"flag{n}"))
    each("is a file", lambda n: 1 + pathlib.Path(f"file{n}").is_file())
    each("size", lambda n: os.path.getsize(f"size{n}"))
    each("status", lambda n: os.stat(f"status{n}").st_size)
    each("native", lambda n: pyarrow.OSFile(f"native{n}").read())
    each("program", lambda n: subprocess.check_output(["cat", f"cat{n}"]))
    each("edited package", lambda n: installed.n)
    each("computed", lambda n: os.getenv(f"LEVEL_{n}", 1))
    each("package's", lambda n: configured.level())
    each("secret", lambda n: os.environ["HMAC_SECRET"])
    each("switch", lambda n: os.environ["USE_API_KEY"])
    each("whole", lambda n: sum(name.startswith("APP_") for name in os.environ))
"""


def test_what_a_function_reads_by_any_means_is_seen(job):
    texts = dict.fromkeys(("0.pth", "size0", "status0", "native0", "cat0"), "1")
    texts |= dict.fromkeys(
        ("0.py", "tokenized0.py", "run0.py", "plugin0.py", "site-packages/installed.py"), "n = 1"
    )
    reader = "import os\ndef level(): return os.getenv('OF_PACKAGE')"
    write_files(job.folder, texts | {"site-packages/configured.py": reader})
    variables = dict.fromkeys(("OF_PACKAGE", "HMAC_SECRET", "USE_API_KEY", "APP_A"), "1")
    job.env |= variables | {"PYTHONPATH": str(job.folder / "site-packages"), "ADRYAD_WORKERS": "1"}
    job.write(READINGS)
    with closing(sqlite3.connect(job.folder / "a 0", autocommit=True)) as database:
        database.executescript("pragma journal_mode = wal; create table t (n); insert into t values (1)")
        first = job.run()
        assert set(first.values()) == {1}
        job.env |= {"SHLVL": "9", "TMUX_PANE": "%2"}
        assert job.run() == first
        assert not any(job.redone), job.said

        database.execute("update t set n = 2")
        write_files(job.folder, {name: text.replace("1", "2") for name, text in texts.items()})
        write_files(job.folder, dict.fromkeys(("size0", "status0", "flag0", "file0"), "22"))
        job.env |= dict.fromkeys((*variables, "LEVEL_0", "APP_B"), "2")
        assert job.run() == dict.fromkeys(first, 2)
    for reason in ("the existence of flag0", "the variable LEVEL_0", "an installed package's code"):
        assert f"{reason} has changed" in job.said


def test_calls_rest_on_neither_their_own_files_a_later_steps_nor_a_credential(job):
    job.write("""
        def paid(n):
            time.sleep(0.004)
            if not os.path.exists("made"):
                os.makedirs("made", exist_ok=True)
            if not os.path.exists(f"made/{n}"):
                open(f"made/{n}", "w").close()
            os.path.getsize(f"{HERE}/calls.log")
            os.environ.setdefault("SET_" + "HERE"[: 4 + n], "1")
            return called("paid", n * bool(os.environ["SERVICE_API_KEY"]) * int(open(f"in/{n}").read()))

        def late(n):
            assert not os.path.exists("broken") or n < 3
            return n

        show("all", ad.range(4, partitions=1).map(paid).map(late).collect())
    """)
    write_files(job.folder, {"broken": ""} | {f"in/{n}": "1" for n in range(4)})
    job.env["SERVICE_API_KEY"] = "expired"
    job.run(status=1)
    (job.folder / "broken").unlink()
    job.env["SERVICE_API_KEY"] = "renewed"
    assert (job.run(), job.calls) == ({"all": [0, 1, 2, 3]}, {})
    assert "succeeded" not in job.said

    job.edit("1", "2", "in/3")
    assert (job.run(), job.calls) == ({"all": [0, 1, 2, 6]}, {"paid": 1})


def test_no_secret_nor_a_quick_digest_of_one_is_kept(job):
    """Two folders of one script share every quick digest. Those that vary with the secret must be salted."""
    job.write("""
        PEPPER = open("pepper").read()

        def each(function):
            ad.range(1).map(lambda n: time.sleep(0.004) or len(function(n))).count()

        each(lambda n: os.environ["HMAC_SECRET"])
        each(lambda n: os.environ[f"ODD_{n}"])
        each(lambda n: PEPPER)
        each(lambda n: sys.argv[1])
    """)
    job.env["ADRYAD_WORKERS"] = "1"

    def digests_with(secret):
        shutil.rmtree(job.checkpoint, ignore_errors=True)
        write_files(job.folder, {"pepper": secret})
        job.env |= {"HMAC_SECRET": secret, "ODD_0": secret}
        job.run(arguments=[secret])
        kept = b"".join(Path(path).read_bytes() for path in files_in(job.checkpoint))
        assert secret.encode() not in kept
        return set(re.findall(rb"[0-9a-f]{32}", kept))

    first, again, other = map(digests_with, ["hunter2", "hunter2", "letmein"])
    assert first - again
    assert first & again <= other


@pytest.mark.parametrize("command", [LOCAL, PYTHON], ids=["adryad local", "python"])
def test_reusing_a_run_that_succeeded_is_said_once_with_its_date(job, command):
    job.write("""
        print(ad.range(3).sum(), ad.range(4).sum())
        assert not os.path.exists("broken")
    """)

    def said(status):
        variables = {"ADRYAD_CHECKPOINT": "kept", "ADRYAD_WORKERS": "1"}
        return re.findall(
            r"succeeded on (\S+)", run(job.folder, *command, "job.py", env=variables, status=status).stderr
        )

    (job.folder / "broken").touch()
    assert said(status=1) == []
    (job.folder / "broken").unlink()
    days = [time.strftime("%Y-%m-%d")]
    assert said(status=0) == []
    assert said(status=0) in (days, [time.strftime("%Y-%m-%d")])


def test_a_worker_that_read_unwatched_is_replaced(job):
    write_files(job.folder, {"model.txt": "1"})
    job.write("""
        @ad.per_worker
        def model():
            return int(open("model.txt").read())

        show("model", ad.range(4, partitions=4).map(lambda n: model()).min())
    """)
    with Site(job.folder) as site:
        site.start_manager()
        site.start_daemon("a")
        job.command = (*ADRYAD, "submit", "--manager", site.address)
        job.env |= site.variables
        run(job.folder, *job.command, "job.py", env=job.env)
        job.edit("1", "2", "model.txt")
        assert job.run() == {"model": 2}


def run_fixture(folder, *command, **options):
    shutil.copy(KEPT / "job.py", folder)
    *calls, answer = sorted(
        run(folder, *command, "--checkpoint", "kept", "job.py", **options).stdout.splitlines(), reverse=True
    )
    assert answer == "[0, 2, 4, 6]"
    return len(calls)


@pytest.mark.parametrize("python", ["3.13", "3.14"])
def test_a_folder_of_release_0_1_opens_and_its_calls_are_reused_on_the_same_python(tmp_path, python):
    """If this fails, a change to fingerprints, labels or frames makes users pay for their calls again."""
    shutil.copytree(KEPT / f"python{python}", tmp_path / "kept")
    assert run_fixture(tmp_path, *LOCAL) == (0 if sys.version.startswith(f"{python}.") else 4)


def test_calls_outlast_a_release_that_moves_and_changes_adryads_code(tmp_path):
    later = tmp_path / "site-packages/adryad"
    shutil.copytree(Path(ad.__file__).parent, later)
    (later / "runtime/resources.py").rename(later / "runtime/models.py")
    for path in later.rglob("*.py"):
        text = path.read_text()
        changed = re.sub(r"(runtime\.)resources", r"\1models", text).replace(f'"{ad.__version__}"', '"9.0"')
        changed = re.sub(r"(from adryad.runtime import .*)\bresources", r"\1models as resources", changed)
        if changed != text:
            path.write_text(changed)
    assert run_fixture(tmp_path, *LOCAL) == 4
    assert run_fixture(tmp_path, *PYTHON, "-m", "adryad", "local", env={"PYTHONPATH": str(later.parent)}) == 0


def test_no_call_is_reused_of_a_function_that_turns_out_to_have_state(tmp_path):
    def script(later):
        text = io.StringIO()

        def is_early(n):
            time.sleep(0.002)
            text.write("x")
            return text.tell() <= 5

        with ad.local(workers=1, checkpoint=tmp_path / "kept"):
            return ad.range(40, partitions=4).filter(is_early).map(lambda n: n + later).collect()

    assert script(0) == [0, 1, 2, 3, 4]
    assert script(1) == [1, 2, 3, 4, 5]
