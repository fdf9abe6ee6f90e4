"""What user code reads by itself: files, folders, and its records' modules. A change outdates the reader."""

import os
import sys
import tempfile
from collections.abc import Iterable
from itertools import islice
from types import FrameType
from typing import Any

from adryad import platform
from adryad.udf.functions import is_adryad_file, is_user_file
from adryad.vertex.checkpoint import prints

# A function may keep what it read in an earlier vertex, so what one place in the code reads first always
# counts. A place that reads more files than this is reading one for each record.
MOST_REMEMBERED = 64
_NOT_DATA = (".py", ".pyc", ".so", ".pth")
_OF_THE_MACHINE = (
    *platform.SYSTEM_FOLDERS,
    *("/etc/ssl/", "/etc/pki/", "/etc/resolv.conf", "/etc/hosts"),
    *("/etc/mime.types", "/etc/localtime", "/etc/os-release"),
)
_LOOK_FOR_MODULES = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources")
_READERS = ("adryad.storage.", "adryad.vertex.checkpoint.", "adryad.vertex.modules")
_MODULE, _FOLDER = "the module ", "the folder "
_EVENTS = frozenset({"open", "sqlite3.connect", "os.listdir", "os.scandir", "pickle.find_class"})

Stamps = dict[str, Any]
ByPlace = dict[tuple[tuple[str, int], ...], Stamps]

_of_process: ByPlace = {}  # Read by `per_worker` functions and by modules, which outlast a job.
_of_job: ByPlace = {}
_in_attempt: Stamps = {}
_made: set[str] = set()
_ignored: tuple[str, ...] = ()
_sees_records = False


def _stamp(name: str) -> Any:
    if name.startswith(_MODULE):
        return prints.of_module(name.removeprefix(_MODULE))
    if name.startswith(_FOLDER):
        try:
            return prints.digest(sorted(os.listdir(name.removeprefix(_FOLDER))))
        except OSError, ValueError:
            return None
    return (found := prints.stamp(name)) and list(found)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    if event == "pickle.find_class":
        top = arguments[0].partition(".")[0]
        is_theirs = _sees_records and top != "adryad" and top not in sys.stdlib_module_names
        if is_theirs and _MODULE + top not in _in_attempt:
            _in_attempt[_MODULE + top] = None  # Looking may raise this event again.
            _in_attempt[_MODULE + top] = _stamp(_MODULE + top)
        return
    given = "." if arguments[0] is None else arguments[0]
    caller = sys._getframe().f_back
    if not (caller and isinstance(given, (str, bytes, os.PathLike))):
        return
    # As it was given, since from another working folder a relative path is another file.
    name = os.fsdecode(given)
    if event == "sqlite3.connect" and name.startswith("file:"):
        name = name.removeprefix("file:").partition("?")[0]
    path = os.path.abspath(name)
    if f"{path}/".startswith(_ignored) or path.endswith(_NOT_DATA) or path in _made:
        return
    if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL):
        _made.add(path)
    elif event in ("os.listdir", "os.scandir"):
        if not str(caller.f_globals.get("__name__")).startswith(_LOOK_FOR_MODULES):
            _note(_FOLDER + name, path, caller)
    elif not (event == "open" and arguments[2] & (os.O_WRONLY | os.O_APPEND)) and not os.path.isdir(path):
        _note(name, path, caller)


def _note(name: str, path: str, frame: FrameType | None) -> None:
    place: list[tuple[str, int]] = []
    outlasts_job = False
    while frame:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if is_user_file(code.co_filename):
            place.append((code.co_name, frame.f_lasti))
            outlasts_job |= module != "__main__"
        elif module == "adryad.vertex.resources":
            outlasts_job = True
        elif is_adryad_file(code.co_filename):
            if not place and str(module).startswith(_READERS):
                return  # A reader answers for its own files.
            break
        frame = frame.f_back
    if is_user_file.__wrapped__(path):
        if name not in _in_attempt:
            _in_attempt[name] = _stamp(name)
        remembered = (_of_process if outlasts_job else _of_job).setdefault(tuple(place), {})
        if name in remembered or len(remembered) < MOST_REMEMBERED:
            remembered[name] = _in_attempt[name]


def watch(own_folders: Iterable[str], of_job: ByPlace) -> None:
    """For a new attempt, before it imports anything of the user's."""
    global _ignored, _of_job, _sees_records
    is_first = not _ignored
    _ignored = *_OF_THE_MACHINE, *(f"{each}/" for each in own_folders if each)
    _of_job, _sees_records = of_job, False
    _in_attempt.clear()
    _made.clear()
    if is_first:
        sys.addaudithook(_audit)


def watch_records() -> None:
    """Once its code is loaded. A function may call the methods of records whose module it never names."""
    global _sees_records
    _sees_records = True


def inherit(stamps: Stamps) -> None:
    """What logged calls read. An attempt that reuses them rests on it too, and never opens it."""
    _in_attempt.update(stamps)


def count() -> int:
    return len(_in_attempt)


def since(count: int | None) -> Stamps:
    """What was read since `count` was asked; or all that the attempt may rest on."""
    if count is None:
        stamps = dict(_in_attempt)
        for remembered in (*_of_job.values(), *_of_process.values()):
            stamps |= remembered
    else:  # In one step, since the user's threads may be adding more.
        stamps = dict(islice(reversed(_in_attempt.items()), len(_in_attempt) - count))
    return {name: then for name, then in stamps.items() if not (then and _was_temporary(name))}


def _was_temporary(name: str) -> bool:
    path = name.removeprefix(_FOLDER)
    return path.startswith(tempfile.gettempdir()) and not os.path.lexists(path)


def first_changed(stamps: Stamps) -> str | None:
    return next((name for name, then in stamps.items() if _stamp(name) != then), None)
