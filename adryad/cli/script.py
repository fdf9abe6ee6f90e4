"""`adryad local` and `adryad submit`: run a script much as Python would, with its cluster under way."""

import os
import signal
import sys
import traceback
from importlib.machinery import SourceFileLoader
from types import FrameType, ModuleType
from typing import Any

from adryad import platform
from adryad.client import choice, terminal
from adryad.errors import AdryadError, ClusterError
from adryad.introspection import is_adryad_file, is_user_file
from adryad.runtime import process
from adryad.settings import resolve

CLOSING_SECONDS = 2


def submit(options: dict[str, Any]) -> int:
    choice.usual_link = choice.remote_link
    return local(options)


def local(options: dict[str, Any]) -> int:
    """Returns the exit status."""
    script, arguments = options.pop("script"), options.pop("arguments")
    if not os.path.isfile(script):
        terminal.say(f"there is no script {script}")
        return 2
    if resolve(options).debug:
        process.hash_as_workers_do()
    signal.signal(signal.SIGTERM, _terminate)
    terminal.on_broken_stdout = _end_as_a_filter_does
    sys.argv = [script, *arguments]
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(script))]
    choice.command_line.update(options)
    status = 2  # Until the options have proved usable.
    try:
        # Later clusters must find these where they were meant, even if the script changes folder.
        settings = choice.current_cluster().settings
        choice.command_line.update(
            scratch=settings.scratch,
            stats=settings.stats,
            checkpoint=settings.checkpoint,
            report=settings.report,
            dashboard=False,
        )
        status = 1
        _execute(os.path.abspath(script))
        if sys.stdout and not getattr(sys.stdout, "closed", True):
            sys.stdout.flush()
    except KeyboardInterrupt:
        _close_clusters(130)
        terminal.say("interrupted")
        return 130
    except AdryadError as error:
        _report(error)
        return 1 if isinstance(error, ClusterError) else status
    except Exception as error:
        if isinstance(error, BrokenPipeError) and platform.is_broken(1):
            choice.close_all()
            _end_as_a_filter_does()
        trace = error.__traceback__
        while trace and is_adryad_file(trace.tb_frame.f_code.co_filename):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _execute(path: str) -> None:
    # Unlike runpy, this leaves the module in place for threads and exit handlers that outlast the script.
    loader = SourceFileLoader("__main__", path)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        sys.last_exc = error  # As Python leaves it. A checkpoint knows by this that the run failed.
        raise


def _end_as_a_filter_does() -> None:
    """As SIGPIPE would, after `| head`. Workers and scratch go with this process."""
    os._exit(128 + signal.SIGPIPE)


def _close_clusters(status: int) -> None:
    """A cluster may be stuck on a scheduler, or on prints that nobody reads. Janitors then clean up."""
    handler = signal.signal(signal.SIGALRM, lambda *_: os._exit(status))
    signal.alarm(CLOSING_SECONDS)
    choice.close_all()
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)


def _terminate(number: int, frame: FrameType | None) -> None:
    sys.last_exc = SystemExit(128 + number)
    _close_clusters(128 + number)
    signal.signal(number, signal.SIG_DFL)
    raise SystemExit(128 + number)


def _report(error: AdryadError) -> None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    frames = [frame for frame in frames if not frame.filename.startswith("<")]
    where = f"\n(raised by {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    terminal.say(f"{type(error).__name__}: {error}{where}")
