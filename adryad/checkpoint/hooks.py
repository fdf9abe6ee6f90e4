"""Audit and `sys.monitoring` hooks, by which a checkpoint learns the files and variables that code reads."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from types import CodeType, FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from adryad.checkpoint import opened, stamps, variables
from adryad.introspection import is_adryad_file, is_user_file

_CODE = (".py", ".pyc", ".so", ".pth")
_LOOK_FOR_MODULES = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources", "zipimport")
_SHOW_CODE = ("traceback", "warnings", "_py_warnings", "inspect", "logging", "site")
_ASK_FOR_CALLERS = ("genericpath", "posixpath", "pathlib", "glob")
_ASK_FOR_STATUS = {"getsize", "getmtime", "getctime", "stat", "lstat"}
_ASKING = {id(each): each for each in (os.stat, os.lstat, os.access, os.readlink, os.DirEntry.stat)}
_IN_ENVIRON = ("os", "collections.abc", "_collections_abc")
_FREE_TOOLS = (4, 3)  # The numbers that no kind of tool is meant to take.
_LONGEST_PATH = 1024

_busy = threading.local()
_handed_paths: set[tuple[CodeType, int]] = set()


@cache
def install() -> None:
    """Once in a process, since an audit hook cannot be removed."""
    sys.addaudithook(_audit)
    monitoring, events = sys.monitoring, sys.monitoring.events
    tool = next(each for each in (*_FREE_TOOLS, 5, 2, 1, 0) if monitoring.get_tool(each) is None)
    monitoring.use_tool_id(tool, "adryad")
    monitoring.register_callback(tool, events.CALL, _calling)
    monitoring.register_callback(tool, events.PY_START, _using_environ)
    monitoring.set_events(tool, events.CALL)
    for method in (type(os.environ).__getitem__, type(os.environ).__iter__):
        monitoring.set_local_events(tool, method.__code__, events.PY_START)


def _quietly(hook: Callable[..., None], *arguments: Any) -> None:
    """Looking at a file raises events too. And a bad argument is for the call itself to complain of."""
    if not getattr(_busy, "now", False):
        _busy.now = True
        try:
            with suppress(OSError, ValueError, TypeError, KeyError):
                hook(*arguments)
        finally:
            _busy.now = False


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _top(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def _is_theirs(frame: FrameType) -> bool:
    """The user's code or a package's, or the place from which a step calls a function."""
    if is_adryad_file(path := frame.f_code.co_filename):
        return opened.calls_steps(frame)
    return is_user_file(path) or _top(frame) not in sys.stdlib_module_names


# Audit events


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (hook := _EVENTS.get(event)) and (caller := sys._getframe().f_back):
        _quietly(hook, caller, *arguments)


def _opening(caller: FrameType, given: Any, mode: object, flags: int) -> None:
    path = os.fsdecode(given)
    if flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not os.path.lexists(path)):
        opened.note_written(path)
    elif flags & (os.O_WRONLY | os.O_APPEND):
        opened.note_written(path, is_new=False)
    elif not os.path.isdir(path):
        if not path.endswith(_CODE):
            opened.note_path("", path, caller)
        elif is_user_file.__wrapped__(os.path.abspath(path)):
            _opening_code(caller, path)


def _opening_code(caller: FrameType, path: str) -> None:
    """It is data, unless it is read to be imported, which counts by its text, or for a traceback."""
    between = []
    frame: FrameType | None = caller
    while frame and not (_is_theirs(frame) or is_adryad_file(frame.f_code.co_filename)):
        between.append(frame)
        frame = frame.f_back
    by_name = {each.f_code.co_name: each for each in between}
    if not (frame and _is_theirs(frame)) or any(_top(each) in _SHOW_CODE for each in between):
        return
    if "import_module" in by_name:  # Its name may be computed.
        opened.note(stamps.MODULE + by_name["_find_and_load"].f_locals["name"].partition(".")[0], caller)
    elif "_find_and_load" not in by_name:
        opened.note_path(
            "", source_from_cache(path) if "get_code" in by_name and path.endswith(".pyc") else path, caller
        )


def _connecting(caller: FrameType, given: Any) -> None:
    path = os.fsdecode(given)
    opened.note_path("", unquote(urlsplit(path).path) if path.startswith("file:") else path, caller)


def _listing(caller: FrameType, given: Any) -> None:
    if not _module(caller).startswith(_LOOK_FOR_MODULES):
        opened.note_path(stamps.FOLDER, "." if given is None else os.fsdecode(given), caller)


def _making_folder(caller: FrameType, given: Any, *others: object) -> None:
    opened.note_written(os.fsdecode(given))


def _renaming(caller: FrameType, source: Any, target: Any, *others: object) -> None:
    opened.note_written(os.fsdecode(target))


def _starting_program(caller: FrameType, program: Any, arguments: Any, folder: Any, *others: object) -> None:
    words = [word for each in arguments[1:] for word in (os.fsdecode(each), *os.fsdecode(each).split())]
    for path in (os.path.join(os.fsdecode(folder or ""), word) for word in words):
        if os.path.isfile(path):
            opened.note_path(stamps.HANDED_ON, path, caller)


def _setting(caller: FrameType, name: bytes, *others: object) -> None:
    variables.is_changing(
        os.fsdecode(name), by_adryad=is_adryad_file(_beyond_environ(caller).f_code.co_filename)
    )


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opening,
    "sqlite3.connect": _connecting,
    "os.listdir": _listing,
    "os.scandir": _listing,
    "os.mkdir": _making_folder,
    "os.rename": _renaming,
    "subprocess.Popen": _starting_program,
    "os.putenv": _setting,
    "os.unsetenv": _setting,
    "pickle.find_class": lambda caller, module, name: opened.note_module(module.partition(".")[0]),
}


# Calls


def _calling(code: CodeType, offset: int, function: Any, first: Any) -> object:
    """A place whose first call is of no interest is not heard from again, and then costs nothing."""
    caller = sys._getframe(1)
    if id(function) in _ASKING:
        if opened.is_repeat(first, caller):
            return None
        if _top(caller) not in _ASK_FOR_CALLERS and not _is_theirs(caller):
            return sys.monitoring.DISABLE
        _quietly(_asking, caller, function, first)
        return None
    if issubclass(type(first), (str, os.PathLike)) and _may_open_unseen(caller, function):
        _quietly(_handing_on, caller, first, (code, offset))
        if (code, offset) in _handed_paths:
            return None
    return sys.monitoring.DISABLE


def _asking(frame: FrameType, function: Any, given: Any) -> None:
    is_helper = _top(frame) in _ASK_FOR_CALLERS
    wants_status = frame.f_code.co_name in _ASK_FOR_STATUS if is_helper else "stat" in function.__name__
    while _top(frame) in _ASK_FOR_CALLERS and frame.f_back:
        frame = frame.f_back
    if _is_theirs(frame) and not (path := os.fsdecode(given)).endswith(".pyc"):
        kinds = (stamps.PROBED, stamps.HANDED_ON) if _is_package(frame) else (stamps.EXISTENCE, stamps.STATUS)
        opened.note_path(kinds[wants_status], path, frame)


def _is_package(frame: FrameType) -> bool:
    return not (is_user_file(frame.f_code.co_filename) or opened.calls_steps(frame))


def _may_open_unseen(caller: FrameType, function: Any) -> bool:
    if not _is_theirs(caller):
        return False
    with suppress(Exception):
        module = function.__module__ or function.__name__  # OpenCV's functions have none.
        is_package = module.partition(".")[0] not in (*sys.stdlib_module_names, "adryad", "__main__")
        path = getattr(sys.modules.get(module), "__file__", None) or ".so"
        is_native = function.__module__ or isinstance(function.__self__, (type(None), type(sys)))
        return bool(is_package and is_native and not (path.endswith(".py") and is_user_file(path)))
    return False


def _handing_on(caller: FrameType, given: Any, place: tuple[CodeType, int]) -> None:
    if len(path := os.fsdecode(given)) < _LONGEST_PATH and os.path.isfile(path):
        _handed_paths.add(place)
        opened.note_path(stamps.HANDED_ON, path, caller)


# The environment


def _beyond_environ(frame: FrameType) -> FrameType:
    while _module(frame) in _IN_ENVIRON and frame.f_back:
        frame = frame.f_back
    return frame


def _using_environ(code: CodeType, offset: int) -> None:
    frame = sys._getframe(1)
    if not opened.is_repeat(frame.f_locals.get("key"), frame):
        _quietly(_reading_variables, frame)


def _reading_variables(frame: FrameType) -> None:
    caller: FrameType | None = _beyond_environ(frame)
    if frame.f_code.co_name == "__iter__":
        if caller and _is_theirs(caller):  # The standard library does so only to find proxies.
            opened.note(stamps.ENVIRONMENT, caller)
        return
    while caller and not (_is_theirs(caller) or is_adryad_file(caller.f_code.co_filename)):
        caller = caller.f_back
    name = os.fsdecode(frame.f_locals["key"])
    if caller and _is_theirs(caller) and not variables.is_of_the_session(name):
        opened.note(stamps.VARIABLE + name, caller)
