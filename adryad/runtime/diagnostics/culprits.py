"""Finds the record that caused an error, from its traceback, so that this costs nothing until then.

Only adryad's own frames are asked: a user's function may have rebound its argument.
"""

import gc
import reprlib
from collections import deque
from operator import is_, length_hint
from types import CodeType, TracebackType
from typing import Any, NamedTuple

from adryad.introspection import is_adryad_file, printable
from adryad.runtime.attempt import local
from adryad.runtime.provenance import Origin
from adryad.udf import selectors

RECORD_NAMES = "__adryad_records__"  # In generated code's globals: what each line gives to a step.
RECORD_NOTE = "The record was "
LONGEST = 300

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120
_short.maxdict = _short.maxlist = _short.maxtuple = 12
_short.maxlevel = 4


class Clues:
    """What operators leave behind so that a failure's message can name its step, file and line."""

    def __init__(self) -> None:
        self.are_wanted = False  # Those that cost time are left only by an attempt that is likely to fail.
        # The reader's latest batches, each with a copy and its origins. Async steps read ahead.
        self.last_read: deque[tuple[list[Any], list[Any], list[Any]]] = deque(maxlen=64)
        self.flattened: dict[CodeType, str] = {}  # The step of each generator that C code drives.


class _Culprit(NamedTuple):
    record: Any
    unread: Any = None  # The iterator that gave it, or the record that it was made from.


def find(error: BaseException) -> tuple[str, str]:
    """The record, shortened, and its file and line. Either may be empty."""
    trace = error.__traceback__
    while trace:
        if culprit := _in_hand(trace):
            text = " ".join(printable(_short.repr(culprit.record)).splitlines())
            return text if len(text) <= LONGEST else f"{text[:LONGEST]}...", _source(culprit)
        trace = trace.tb_next
    return "", ""


def _in_hand(trace: TracebackType) -> _Culprit | None:
    frame, code = trace.tb_frame, trace.tb_frame.f_code
    if not is_adryad_file(code.co_filename):
        return None
    held = frame.f_locals
    if name := frame.f_globals.get(RECORD_NAMES, {}).get(trace.tb_lineno):
        return _Culprit(held[name], held["records"])
    if code.co_qualname == "Guard.give_up":
        return _Culprit(held["call"].record)
    if code is selectors.Selector.__call__.__code__ and "unread" in held:
        return _Culprit(held["records"][~length_hint(held["unread"])], held["unread"])
    if code is selectors.picking.__code__ and "culprit" in held:
        return _Culprit(held["culprit"], held["unread"])
    return None


def _is_shared(record: Any) -> bool:
    """Python keeps one of each of these, so being that very object says nothing of where it came from."""
    if isinstance(record, (str, bytes, tuple)):
        return len(record) < 2
    return record is None or (isinstance(record, int) and -5 <= record <= 256)


def _origins(culprit: _Culprit) -> list[Origin]:
    found = []
    for batch, as_read, origins in local(Clues).last_read:
        if len(origins) != len(as_read):
            return []
        is_as_read = len(batch) == len(as_read) and all(map(is_, batch, as_read))
        is_its_iterator = type(culprit.unread) is type(iter(batch)) and any(
            each is batch for each in gc.get_referents(culprit.unread)
        )
        if is_as_read and is_its_iterator:
            return [origins[~length_hint(culprit.unread)]]
        found += [origin for each, origin in zip(as_read, origins, strict=True) if each is culprit.record]
    return [] if _is_shared(culprit.record) else found


def _source(culprit: _Culprit) -> str:
    if len(origins := _origins(culprit)) != 1:
        return ""
    (origin,) = origins
    return printable(
        origin.file + ("" if origin.line is None else f", line {origin.line + origin.lines_before()}")
    )
