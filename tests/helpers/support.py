"""Running scripts as a user would, and signals between a test and the processes that it starts."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
PYTHON = (sys.executable,)
ADRYAD = (str(Path(sys.executable).with_name("adryad")),)
LOCAL = (*ADRYAD, "local")
PATIENCE = 60


def write_script(folder, text, name="job.py"):
    path = folder / name
    path.write_text("import adryad as ad\n" + textwrap.dedent(text))
    return path


@contextmanager
def started(folder, *command, env=None, **options):
    """A process in `folder`, with two workers and its scratch in `folder / "scratch"`."""
    defaults = {"ADRYAD_WORKERS": "2", "ADRYAD_SCRATCH": str(folder / "scratch"), "PYTHONUNBUFFERED": ""}
    variables = os.environ | defaults | {"PYTHONPATH": str(Path(__file__).parent)} | (env or {})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    with subprocess.Popen(
        list(map(str, command)), cwd=folder, env=variables, text=True, start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run(folder, *command, stdin="", status=0, env=None):
    with started(folder, *command, env=env) as process:
        stdout, stderr = process.communicate(stdin, timeout=PATIENCE)
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def run_script(folder, text, *, command=LOCAL, **options):
    return run(folder, *command, write_script(folder, text).name, **options)


def eventually(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.005)
    return found


def sign(folder):
    """In a worker: leave this process's id, once for each call."""
    Path(folder, f"signed-{os.getpid()}-{os.urandom(4).hex()}").touch()


def signatures(folder):
    return [int(path.name.split("-")[1]) for path in Path(folder).glob("signed-*")]


def wait_for_workers(folder, count=1):
    eventually(lambda: len(set(signatures(folder))) >= count)
    return set(signatures(folder))


def meet(folder, count=2):
    """In a worker: go on only once `count` processes have come here. Returns this one's id."""
    sign(folder)
    wait_for_workers(folder, count)
    return os.getpid()


def hang(folder):
    sign(folder)
    eventually(lambda: False, 2 * PATIENCE)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(pids, seconds=PATIENCE):
    eventually(lambda: not any(map(is_alive, pids)), seconds)


def files_in(folder):
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def beside_manifest(paths):
    """The other files of an output, which must have the pieces of just one manifest."""
    pieces = {str(path) for path in paths if "/_adryad/" in f"/{path}"}
    (count,) = {piece.rpartition("-of-")[2].partition(".")[0] for piece in pieces}
    assert len(pieces) == int(count)
    return [path for path in paths if str(path) not in pieces]
