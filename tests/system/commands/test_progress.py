"""What a user sees while a job runs: in a terminal, in a log, and in a notebook."""

import re
import textwrap

import nbclient
import nbformat
import pytest
from support import LOCAL, PYTHON, ROOT, run_script, started, write_script
from terminals import in_terminal

HASTY = """
import logging, os, subprocess, sys
from adryad.manager import events
from adryad.monitor import progress
from support import eventually
progress.QUIET_SECONDS = events.FIRST_SECONDS = 0
events.EVERY_SECONDS = 0.05

def until(name):
    eventually(lambda: os.path.exists(name))

def held(n):
    until("go")
    return 1 // (not os.path.exists("fail"))
"""
HELD = HASTY + "print(ad.range(1).map(held).sum())"
BAR = r"map\(held.* 0/1"


def script(folder, text):
    return write_script(folder, HASTY + textwrap.dedent(text)).name


def test_bars_show_each_stages_figures_and_leave_nothing(tmp_path):
    name = script(
        tmp_path,
        """
        def widen(n):
            if n == 0 and ad.context().attempt == 1:
                raise OSError
            return -n, f"{n:02000}"

        def tally(record):
            if record[0] == 0:
                until("go")
            return 1

        rows = ad.range(5000, partitions=2).map(widen)
        print(rows.range_partition(0, 2).sort(0).map(tally).sum())
        """,
    )
    with in_terminal(tmp_path, *LOCAL, "--workers", 1, "--memory", "4MiB", name, columns=150) as terminal:
        terminal.wait_for(r"map\(widen at job.py:\d+\).* 2/2 +[\d,]+ records +[\d.,]+k?/s .*1 retried")
        terminal.wait_for(r"map\(tally.* 1/2 .* s left +[\d.]+ MiB spilled")
        (tmp_path / "go").touch()
        assert terminal.finish() == ["5000"]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ((), "from adryad.monitor import progress; progress.QUIET_SECONDS = 600; print(ad.range(1).count())"),
        (("--quiet",), HASTY + "import time; print(ad.from_iterable([0.4]).map(time.sleep).count())"),
    ],
    ids=["short", "quiet"],
)
def test_nothing_is_drawn_for_a_short_job_or_a_quiet_one(tmp_path, options, text):
    with in_terminal(tmp_path, *LOCAL, *options, write_script(tmp_path, text)) as terminal:
        terminal.finish()
    assert terminal.received == b"1\r\n"


def test_all_that_is_printed_stays_whole_above_the_bars(tmp_path):
    name = script(
        tmp_path,
        """
        import threading
        logging.basicConfig(format="%(message)s")

        def talk(n):
            until("worker")
            for line in range(12):
                print("printed", line)
            until("log")
            logging.warning("logged by a worker")
            return held(n)

        def chat():
            until("script")
            logging.warning("logged")
            logging.warning("twice")
            print("half", end="", flush=True)
            until("rest")
            sys.stdout.buffer.write(b" a line\\n")
            sys.stdout.flush()
            until("child")
            subprocess.run(["echo", "a child"])

        threading.Thread(target=chat).start()
        ad.range(1).map(talk).sum()
        """,
    )
    steps = {
        "worker": [f"printed {line}" for line in range(12)],
        "log": ["logged by a worker"],
        "script": ["logged", "twice", "half"],
    }
    bar = r"\n+.*map\(talk"
    with in_terminal(tmp_path, *LOCAL, name, height=8) as terminal:
        terminal.wait_for(bar)
        for step, last in [*((step, lines[-1]) for step, lines in steps.items()), ("rest", "half a line")]:
            (tmp_path / step).touch()
            terminal.wait_for(f"^{last}{bar}")
        (tmp_path / "child").touch()
        terminal.wait_for(f"^a child{bar}")
        (tmp_path / "go").touch()
        assert terminal.finish() == [
            *steps["worker"],
            *steps["log"],
            "logged",
            "twice",
            "half a line",
            "a child",
        ]


@pytest.mark.parametrize("command", [LOCAL, PYTHON], ids=["local", "python"])
def test_ctrl_c_leaves_no_bars(tmp_path, command):
    with in_terminal(tmp_path, *command, write_script(tmp_path, HELD).name) as terminal:
        terminal.wait_for(BAR)
        terminal.type("\x03")
        screen = "\n".join(terminal.finish(130 if command is LOCAL else -2))
    assert "nterrupt" in screen
    assert "0/1" not in screen


def test_a_failure_in_a_narrow_terminal_leaves_only_its_message(tmp_path):
    with in_terminal(tmp_path, *LOCAL, write_script(tmp_path, HELD).name, columns=36, height=5) as terminal:
        terminal.wait_for(f"^{BAR}")
        assert all(re.search(r"\d/\d", line) for line in terminal.lines if line)
        (tmp_path / "fail").touch()
        (tmp_path / "go").touch()
        lines = terminal.finish(1)
    assert lines[0].startswith("adryad: JobFailed: map(held")
    assert not any("━" in line for line in lines)


def test_bars_stay_out_of_piped_output(tmp_path):
    with in_terminal(tmp_path, *LOCAL, write_script(tmp_path, HELD).name, pipes_stdout=True) as terminal:
        terminal.wait_for(BAR)
        (tmp_path / "go").touch()
        assert terminal.finish() == []
        assert terminal.process.stdout.read() == "1\n"


def test_without_a_terminal_there_are_plain_lines_and_a_stall_is_explained(tmp_path):
    text = HELD.replace("def until", "progress.FIRST_LINE_SECONDS = progress.STALL_SECONDS = 0.2\ndef until")
    with started(tmp_path, *LOCAL, write_script(tmp_path, text).name) as process:
        said = ""
        while not ("no progress" in said and "after" in said):
            said += (line := process.stderr.readline())
            assert line, said
        (tmp_path / "go").touch()
        assert process.stdout.read() == "1\n"
    assert re.search(rf"^adryad: after [\d.]+ s, .*{BAR}", said, re.MULTILINE)
    assert re.search(
        r"no progress for [\d.]+ s: the job is waiting for .*map\(held.*running on \S+ for", said
    )
    assert "\x1b" not in said


def test_plain_lines_come_only_after_a_while(tmp_path):
    text = (
        HASTY
        + "import time\nprogress.FIRST_LINE_SECONDS = 600\nad.from_iterable([0.4]).map(time.sleep).count()"
    )
    assert run_script(tmp_path, text).stderr == ""


def test_a_notebook_has_one_display_that_updates_in_place(tmp_path, monkeypatch, request):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "helpers"))
    monkeypatch.setenv("ADRYAD_WORKERS", "1")
    cells = [
        f"import adryad as ad\nad.range(1).count(){HASTY}",
        "ad.range(1).map(lambda n: print('hi')).map(held).sum()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))

    class Client(nbclient.NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if msg["msg_type"] == "update_display_data":
                (tmp_path / "go").touch()
            return super().process_message(msg, cell, cell_index)

    Client(notebook, timeout=60, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert notebook.cells[0].outputs == []
    printed, shown, result = sorted(notebook.cells[1].outputs, key=lambda each: each.output_type != "stream")
    assert printed.text == "hi\n"
    assert re.search(r"map\(held.*: 1/1", shown.data["text/plain"])
    assert '<progress value="1.000">' in shown.data["text/html"]
    assert result.data["text/plain"] == "1"
