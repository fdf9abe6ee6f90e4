"""Starting a worker process, from both sides, such that it cannot outlive the process that started it."""

import faulthandler
import io
import os
import signal
import site
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any, BinaryIO

from adryad import platform

HASH_SEED = "0"  # Any one value will do, as long as all workers have it.
# Bytecode travels, and so do hashes of keys.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}" + (
    "" if sys.implementation.name == "cpython" else f" ({sys.implementation.name})"
)

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# A worker runs the very adryad that started it, even one that is not installed.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv.pop()); import adryad; del sys.path[0]; "
    "from adryad.runtime.process import find_dependencies; find_dependencies(); "
)
_WORKER = "import gc; gc.disable(); from adryad.vertex.worker import main; main()"  # See `memory.Watcher`.
_COMMAND = "from adryad.cli import main; main()"
_ON_LIFELINE = "from adryad.platform import die_with; die_with(int(sys.argv.pop())); "

LEAST_OPEN_FILES = 1024  # What Linux allows by default. macOS allows 256.
STACK_SIGNAL = signal.SIGURG  # A worker that is still starting ignores this one.

one_file = ""  # The path of adryad.pex, if this process was started from it.
is_worker = False
is_in_script = False  # Whether vertices run in the script's own process.
replays_in = ""  # The folder for all that a replayed vertex writes.
data = ""  # In a worker: its daemon's folder for tables.
own_variables: dict[bytes, bytes] = {}  # In a worker: those that its daemon chose for it.
has_run_without_checkpoint = False
must_retire = False  # Its attempt stops, and starts again in a new worker.
abandoned_threads: list[threading.Thread] = []
_lifelines: set[int] = set()


def lifeline() -> tuple[int, int]:
    """A pipe whose reader sees its end as soon as this process ends, however that happens."""
    theirs, ours = os.pipe()
    _lifelines.add(ours)
    return theirs, ours


def cut(lifeline: int) -> None:
    _lifelines.remove(lifeline)
    os.close(lifeline)


def _cut_all() -> None:
    for each in list(_lifelines):
        cut(each)


os.register_at_fork(after_in_child=_cut_all)


def attempt_path(scratch: str, attempt: int) -> str:
    """The start of the name of every scratch file that the attempt makes."""
    return f"{scratch}/{attempt}-"


@dataclass
class Spawned:
    """A worker, and the daemon's ends of its pipes."""

    process: subprocess.Popen[bytes]
    commands: int
    reports: int
    stdout: int
    stderr: int
    lifeline: int
    stacks: BinaryIO


def find_dependencies() -> None:
    """If adryad lies in a `site-packages` that is not this Python's, as the one file's is, so do they.

    They come after PYTHONPATH, as installed packages do, and before this Python's own, which may be too old.
    """
    if os.path.basename(_HOME) == "site-packages" and _HOME not in sys.path:
        own = {*site.getsitepackages(), site.getusersitepackages()}
        places = (place for place, entry in enumerate(sys.path) if entry in own)
        sys.path.insert(next(places, len(sys.path)), _HOME)


def _interpreter() -> list[str]:
    return [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}", *["-O"] * sys.flags.optimize]


def _python(code: str, *arguments: object) -> list[str]:
    return [*_interpreter(), "-c", _BOOT + code, *map(str, arguments), _HOME]


def command(words: list[str]) -> list[str]:
    """What runs this very `adryad` with these words, here or on a machine that shares its path."""
    if one_file:  # It may have been unpacked on a disk that only this machine has.
        return [*_interpreter(), one_file, *words]
    return _python(_COMMAND, *words)


def spawn_command(
    words: list[str], variables: dict[str, str], stderr: Any = None
) -> tuple[subprocess.Popen[bytes], int]:
    """Run `adryad` with these words, for no longer than this process lives. Also returns its lifeline."""
    theirs, ours = lifeline()
    try:
        process = subprocess.Popen(
            _python(_ON_LIFELINE + _COMMAND, *words, theirs),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[theirs],
            env=os.environ | variables,
            start_new_session=True,
        )
        return process, ours
    finally:
        os.close(theirs)


def hash_as_workers_do() -> None:
    """Start this command again, if it must, since partitions depend on the seed."""
    if os.environ.get("PYTHONHASHSEED") != HASH_SEED:
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": HASH_SEED}
        )


def spawn(scratch: str, budget: int, data: str, own: dict[str, str]) -> Spawned:
    (their_commands, commands), (their_lifeline, our_lifeline) = os.pipe(), lifeline()
    (reports, their_reports), (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe(), os.pipe()
    stacks = platform.anonymous_file()
    passed = their_commands, their_reports, their_lifeline
    variables = {name: value for name, value in os.environ.items() if name != "ADRYAD_TOKEN"}
    try:
        process = subprocess.Popen(
            _python(_WORKER, *passed, scratch, budget, data, ",".join(own), stacks.fileno()),
            stdin=subprocess.DEVNULL,
            stdout=their_stdout,
            stderr=their_stderr,
            pass_fds=(*passed, stacks.fileno()),
            env=variables | own | {"PYTHONHASHSEED": HASH_SEED},
            start_new_session=True,  # Ctrl-C is for the script, which then stops the workers.
        )
    finally:
        for descriptor in (*passed, their_stdout, their_stderr):
            os.close(descriptor)
    return Spawned(process, commands, reports, stdout, stderr, our_lifeline, stacks)


def become_worker() -> tuple[int, int, str, int]:
    """Returns the descriptors for commands and reports, the scratch folder and the memory budget."""
    global is_worker, data
    is_worker, data = True, sys.argv[6]
    own_variables.update(
        {os.fsencode(name): os.environb[os.fsencode(name)] for name in sys.argv[7].split(",") if name}
    )
    commands, reports, line = map(int, sys.argv[1:4])
    for descriptor in (commands, reports):
        os.set_inheritable(descriptor, False)
    platform.die_with(line)
    faulthandler.enable()
    os.set_inheritable(stacks := int(sys.argv[8]), False)
    faulthandler.register(STACK_SIGNAL, stacks)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        # Whole lines, so that those of different workers do not mix.
        stream.reconfigure(
            encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False
        )
    return commands, reports, sys.argv[4], int(sys.argv[5])
