"""Failure reports: describes and packs an exception in a worker, and rebuilds it in the script."""

import os
import pickle
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from adryad import errors
from adryad.introspection import is_adryad_file, is_user_file, printable
from adryad.records import codec
from adryad.runtime import process
from adryad.runtime.attempt import local
from adryad.runtime.context import Programs
from adryad.runtime.diagnostics import culprits
from adryad.runtime.environment import shown_path, why_missing
from adryad.wire.messages import Failure

STEP_NAMES = "__adryad_steps__"  # In generated code's globals: the step that each line belongs to.
_HOPELESS = (errors.DataError, errors.UsageError)
_EVENT_LOOP = (f"{os.sep}asyncio{os.sep}", f"{os.sep}contextlib.py", "uvloop")
_LONGEST_TEXT = 20_000
_MOST_LINES, _WIDEST = 19, 1000

QUIT = "the debugger was quit"

on_error: Callable[[BaseException, Failure], None] | None = None  # A debugger.


def describe(error: BaseException) -> Failure:
    if not process.is_worker and _is_quitting(error):
        return Failure("hopeless", summary=QUIT)
    step = _step(error)
    if isinstance(error.__cause__, (StopIteration, StopAsyncIteration)) and "raised Stop" in str(error):
        error = error.__cause__  # Generators wrap these, but the user should get back what they raised.
        step = _step(error) or step
    report = traceback.TracebackException.from_exception(error)
    _keep_user_frames(report)
    record = source = ""
    with suppress(Exception):  # A record's `__repr__` may do anything.
        record, source = culprits.find(error)
    if record and (notes := getattr(report, "__notes__", None)):
        vars(report)["__notes__"] = [each for each in notes if not str(each).startswith(culprits.RECORD_NOTE)]
    summary = "".join(report.format_exception_only()).strip()
    trace = "".join(report.format())
    # adryad's own errors hide the system's error that they stand for.
    hidden = error.__context__ if type(error) is errors.DataError else error
    if hint := why_missing(hidden) or _why_unpicklable(error):
        summary, trace = f"{summary}\n{hint}", f"{trace}{hint}\n"
    failure = Failure("raised", printable(step), _bounded(summary), _bounded(trace), _pack(error))
    failure.brief, failure.record, failure.source = _brief(report, hint), record, source
    if isinstance(error, (errors.ScratchFull, errors.DiskFault)):
        failure.kind = "misplaced"
    elif isinstance(error, _HOPELESS):
        failure.kind = "hopeless"
    elif isinstance(error, errors.ChannelLost):
        failure.kind, failure.losses = "lost", error.losses
    if process.is_in_script and failure.kind == "raised":
        failure.kind = "hopeless"  # One stop in the debugger is enough.
    if on_error and failure.kind != "lost":
        on_error(error, failure)
    return failure


def _why_unpicklable(error: BaseException) -> str:
    """A worker's `__main__` is not the script, so pickle cannot find the script's functions by name."""
    is_pickling = process.is_worker and type(error) is pickle.PicklingError
    if not (name := is_pickling and re.search(r" as __main__\.(\S+)", str(error))):
        return ""
    return (
        f"`{name[1]}` is defined in the script, so a worker cannot pickle it, as `multiprocessing` must to "
        "send it to another process. Define it in a module that the script imports."
    )


def _is_quitting(error: BaseException) -> bool:
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return type(error).__name__ in ("SystemExit", "BdbQuit") and modules[-1:] in (["bdb"], ["pdb"])


def _brief(report: traceback.TracebackException, hint: str | None) -> str:
    """Without the frames of libraries if it is long, and then without its middle."""
    if len("".join(report.format()).splitlines()) > _MOST_LINES:
        _keep_user_frames(report, only=True)
    trace = "".join(report.format())
    trace = trace if "Traceback" in trace else "".join(report.format_exception_only())
    lines = [
        line if len(line) < _WIDEST else f"{line[:_WIDEST]}..."
        for line in f"{trace}{hint or ''}".splitlines()
    ]
    if len(lines) > _MOST_LINES:
        # The exception's own line must stay, however many follow it.
        message = len(f"{''.join(report.format_exception_only())}{hint or ''}".splitlines())
        lines = [*lines[: len(lines) - message + 6], "[...]"] if message > 6 else lines
    if len(lines) > _MOST_LINES:
        lines[4 : 5 - _MOST_LINES] = ["  [...]"]
    return printable("\n".join(lines))


def _bounded(text: str) -> str:
    half = _LONGEST_TEXT // 2
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"
    return printable(text)


def _step(error: BaseException) -> str:
    step, programs, flattened = "", local(Programs), local(culprits.Clues).flattened
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame in programs:
            step = programs[frame].name or step
        step = frame.f_globals.get(STEP_NAMES, {}).get(line) or flattened.get(frame.f_code, step)
    return step


def _keep_user_frames(report: traceback.TracebackException, *, only: bool = False) -> None:
    def is_ours(path: str) -> bool:
        return (
            (only and not is_user_file(path))
            or is_adryad_file(path)
            or any(mark in path for mark in _EVENT_LOOP)
        )

    # Library code that only leads from adryad back to adryad is not the user's concern.
    leading = takewhile(lambda frame: not is_user_file(frame.filename), report.stack)
    first = max((place for place, frame in enumerate(leading) if is_adryad_file(frame.filename)), default=0)
    report.stack[:] = [frame for frame in report.stack[first:] if not is_ours(frame.filename)]
    for frame in report.stack:
        frame.filename = shown_path(frame.filename)
    for linked in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if linked:
            _keep_user_frames(linked, only=only)


def _pack(error: BaseException) -> bytes:
    """Pickle calls a class with the exception's `args`, which many classes' `__init__` cannot take."""
    kind = type(error)
    for form in (error, (kind, error.args, vars(error))):
        with suppress(BaseException):  # The user's `__str__` and `__reduce__` may do anything.
            packed = b"".join(codec.encode([form]))
            if _text(copy := _unpack(packed)) == _text(error) and type(copy) is kind:
                return packed
    return b"".join(codec.encode([(kind.__name__, kind.__module__)]))


def _text(error: BaseException) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", str(error))  # A true copy has other addresses.


def _unpack(packed: bytes) -> Any:
    (form,) = codec.decode(bytearray(packed))
    if isinstance(form, tuple) and len(form) == 3:
        kind, args, state = form
        form = kind.__new__(kind, *args)
        form.args = args
        form.__setstate__(state)
    return form


def cause_of(failure: Failure) -> BaseException | None:
    """In the script: the user's own exception, or a stand-in with its type's name, message and traceback."""
    if not failure.exception:
        return None
    name, _, message = failure.summary.partition(": ")
    found: Any = name.rpartition(".")[::-2]
    with suppress(Exception):
        found = _unpack(failure.exception)
    if isinstance(found, BaseException):
        return found
    stand_in = type(found[0], (errors.RemoteError,), {"__module__": found[1], "traceback": failure.traceback})
    error: BaseException = stand_in(message)
    error.add_note(failure.traceback)
    return error
