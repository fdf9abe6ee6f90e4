"""Tracks the files, variables and modules that user code reads, so that a change invalidates its work."""

import os
import sys
import tempfile
from collections.abc import Iterable, Set
from itertools import islice
from pathlib import PurePath
from types import FrameType
from typing import Any

from adryad import platform
from adryad.checkpoint import stamps
from adryad.checkpoint.fingerprints import CodeName, name_of
from adryad.checkpoint.stamps import Stamps
from adryad.introspection import is_adryad_file, is_user_file
from adryad.runtime import attempt, process

# A function may keep what it read in an earlier vertex, so what one place in the code reads first always
# counts. A place that reads more files than this is reading one for each record.
MOST_REMEMBERED = 64
MOST_HEARD = 1024
_OF_THE_MACHINE = (
    *platform.SYSTEM_FOLDERS,
    *("/etc/ssl/", "/etc/pki/", "/etc/resolv.conf", "/etc/hosts"),
    *("/etc/mime.types", "/etc/localtime", "/etc/os-release", "/usr/share/zoneinfo/"),
)
_READERS = (
    "adryad.storage.",
    "adryad.operators.io.",
    "adryad.operators.columnar.",
    "adryad.checkpoint.",
    "adryad.runtime.modules",
)

# A name, and the script's functions that alone can have kept what it held; or none, if others may have.
Reading = tuple[str, frozenset[CodeName]]
Found = list[tuple[Reading, Any]]
ByPlace = dict[tuple[tuple[str, int], ...], dict[Reading, Any]]

_of_process: ByPlace = {}  # Read by `per_worker` functions and by modules, which outlast a job.
_of_job: ByPlace = {}
_in_attempt: dict[Reading, Any] = {}
_made: set[str] = set()
_written: set[str] = set()  # Those, and the files that it has added to.
_heard: set[tuple[object, ...]] = set()
_ignored: tuple[str, ...] = ()
_watched = 0
_sees_records = False


def calls_steps(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return frame.f_code.co_filename.startswith("<adryad steps") or module.startswith(
        ("adryad.operators.calls.", "adryad.runtime.provenance", "adryad.checkpoint.call_log")
    )


def _is_watched() -> bool:
    """A later job on this worker may have no checkpoint."""
    return bool(attempt.running and attempt.running.link.attempt == _watched)


def is_repeat(subject: object, frame: FrameType | None) -> bool:
    """Whether the same lines have asked the same in this attempt, as they may do for each record."""
    if type(subject) is not str and not isinstance(subject, PurePath):
        return False
    parts: list[object] = [subject]
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith("adryad."):
        parts += module, frame.f_lineno, frame.f_lasti
        frame = frame.f_back
    if (key := (*parts, frame and frame.f_lineno)) in _heard:
        return _is_watched()
    if len(_heard) < MOST_HEARD and _is_watched():
        _heard.add(key)
    return False


def note_module(top: str) -> None:
    if _sees_records and _is_watched() and top not in ("adryad", "cloudpickle", *sys.stdlib_module_names):
        for name in (stamps.MODULE + top, stamps.PACKAGE_CODE + top):
            if (reading := (name, frozenset[CodeName]())) not in _in_attempt:
                _in_attempt[reading] = None  # Looking may come here again.
                _in_attempt[reading] = stamps.stamp(name)


def note_path(kind: str, given: str, frame: FrameType) -> None:
    """It is kept as it was given, since from another working folder a relative path is another file."""
    path = os.path.abspath(given)
    if not (f"{path}/".startswith(_ignored) or path in _made) and is_user_file.__wrapped__(path):
        note(kind + given, frame)


def note_written(given: str, *, is_new: bool = True) -> None:
    """The function's own doing, so what it asked of this path beforehand is no reason to run it again."""
    if (path := os.path.abspath(given)).startswith(_ignored) or not _is_watched():
        return
    if is_new:
        _made.add(path)
    if path in _written:
        return
    _written.add(path)
    for remembered in (*_of_job.values(), *_of_process.values()):
        for reading in list(remembered):
            if reading[0].endswith(os.path.basename(path)) and _is_about_own_file(reading[0]):
                remembered.pop(reading, None)


def _is_about_own_file(name: str) -> bool:
    kind, path = stamps.parts_of(name)
    return kind in stamps.OF_ASKING and os.path.abspath(path) in _written


def note(name: str, caller: FrameType) -> None:
    place: list[tuple[str, int]] = [(stamps.parts_of(name)[0], 0)]
    functions: list[CodeName] = []
    outlasts_job = is_shared = False
    frame: FrameType | None = caller
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if is_user_file(code.co_filename):
            place.append((code.co_name, frame.f_lasti))
            functions.append(name_of(code))
            outlasts_job |= module != "__main__"
            is_shared |= "." in code.co_qualname.rpartition("<locals>.")[2]  # Steps share their classes.
        elif module == "adryad.runtime.resources":
            outlasts_job = True
        elif is_adryad_file(code.co_filename):
            if not functions and module.startswith(_READERS) and not calls_steps(frame):
                return  # A reader answers for its own files.
            break
        else:
            outlasts_job |= code.co_name in ("<module>", "import_module")
            is_shared |= module.partition(".")[0] not in sys.stdlib_module_names
        frame = frame.f_back
    is_shared |= outlasts_job or not (frame and calls_steps(frame))
    reading = name, frozenset(() if is_shared else functions)
    if is_watched := _is_watched():
        if reading not in _in_attempt:
            _in_attempt[reading] = stamps.stamp(name)
    elif not outlasts_job:
        return
    remembered = (_of_process if outlasts_job else _of_job).setdefault(tuple(place), {})
    if reading in remembered or len(remembered) < MOST_REMEMBERED or name.startswith(stamps.VARIABLE):
        remembered[reading] = _in_attempt[reading] if is_watched else stamps.stamp(name)


def watch(own_folders: Iterable[str], of_job: ByPlace) -> None:
    """For a new attempt, before it imports anything of the user's."""
    global _ignored, _of_job, _sees_records, _watched
    if not _ignored and process.is_worker and process.has_run_without_checkpoint:
        process.must_retire = True
        raise RuntimeError("this worker may hold what an earlier job read unwatched")
    _ignored = *_OF_THE_MACHINE, *(f"{each}/" for each in own_folders if each)
    _of_job, _sees_records, _watched = of_job, False, attempt.current().link.attempt
    _in_attempt.clear()
    _made.clear()
    _written.clear()
    _heard.clear()


def watch_records() -> None:
    """Once its code is loaded. A function may call the methods of records whose module it never names."""
    global _sees_records
    _sees_records = True


def inherit(read: Stamps, functions: frozenset[CodeName]) -> None:
    """What logged calls read. An attempt that reuses them rests on it too, and never opens it."""
    _in_attempt.update({(name, functions): stamps.stamp(name) for name in read})


def count() -> int:
    return len(_in_attempt)


def since(count: int | None, functions: Set[CodeName]) -> Stamps:
    """What these functions may have read since `count` was asked, or ever."""
    if count is None:
        return _stamps_of(_by(functions, [*_in_attempt.items(), *_remembered()]))
    # In one step, since the user's threads may be adding more.
    return _stamps_of(_by(functions, list(islice(reversed(_in_attempt.items()), len(_in_attempt) - count))))


def by_attempt(functions: Set[CodeName]) -> Stamps:
    """All that it read, and what its stage's functions may have kept from earlier ones."""
    return _stamps_of([*_in_attempt.items(), *_by(functions, _remembered())])


def _remembered() -> Found:
    return [each for place in (*_of_job.values(), *_of_process.values()) for each in list(place.items())]


def _by(functions: Set[CodeName], found: Found) -> Found:
    return [
        ((name, readers), then)
        for (name, readers), then in found
        if not (readers and functions) or readers & functions
    ]


def _stamps_of(found: Found) -> Stamps:
    read = {name: then for (name, _), then in found if _counts(name, then)}
    if stamps.ENVIRONMENT in read:  # It stands for them all, and each would be slow to seal.
        return {name: then for name, then in read.items() if not name.startswith(stamps.VARIABLE)}
    return read


def _counts(name: str, then: Any) -> bool:
    kind, path = stamps.parts_of(name)
    if kind not in stamps.OF_PATHS:
        return True
    was_temporary = then and path.startswith(tempfile.gettempdir()) and not os.path.lexists(path)
    was_written = kind in (stamps.HANDED_ON, stamps.PROBED) and stamps.stamp(name) != then
    return not (was_temporary or was_written or _is_about_own_file(name))
