"""Version stamps of files, folders, variables and modules, which tell a checkpoint that one changed."""

import os
import stat
from collections.abc import Callable
from typing import Any

from adryad.checkpoint import fingerprints, secrets, variables

Stamps = dict[str, Any]

# What starts a name. A bare path is a file that was read.
MODULE, PACKAGE_CODE = "the module ", "the code of the packages behind "
FOLDER, EXISTENCE, STATUS = "the folder ", "the existence of ", "the size or time of "
HANDED_ON = "the file "  # Its path went to code that cannot be watched, which may have read it.
PROBED = "what is at "  # A package asked whether it exists, perhaps before writing it unwatched.
VARIABLE, ENVIRONMENT = "the variable ", "the environment as a whole"
OF_ASKING = (EXISTENCE, STATUS, HANDED_ON, PROBED)
OF_PATHS = ("", FOLDER, *OF_ASKING)
_NO_SECRETS = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ")


def _of_folder(path: str) -> str:
    return fingerprints.digest(sorted(os.listdir(path)))


def _of_existence(path: str) -> object:
    if os.path.islink(path):
        return [os.readlink(path), os.path.exists(path)]
    return stat.S_IFMT(os.stat(path).st_mode)


def _of_status(path: str) -> object:
    return stat.S_IFDIR if os.path.isdir(path) else fingerprints.stamp(path)


def _of_variable(name: str) -> str | None:
    if not (found := variables.among([name])):
        return None
    return fingerprints.digest(found) if name in _NO_SECRETS else secrets.Secret(fingerprints.digest(found))


_WAYS: dict[str, Callable[[str], Any]] = {
    MODULE: fingerprints.of_module,
    PACKAGE_CODE: fingerprints.of_packages_behind,
    FOLDER: _of_folder,
    EXISTENCE: _of_existence,
    PROBED: _of_existence,
    STATUS: _of_status,
    HANDED_ON: _of_status,
    VARIABLE: _of_variable,
    ENVIRONMENT: lambda _: secrets.Secret(fingerprints.digest(variables.all_given())),
    "": fingerprints.stamp,
}


def parts_of(name: str) -> tuple[str, str]:
    kind = next(each for each in _WAYS if name.startswith(each))
    return kind, name.removeprefix(kind)


def stamp(name: str) -> Any:
    kind, subject = parts_of(name)
    try:
        found = _WAYS[kind](subject)
    except OSError, ValueError:
        return None
    return list(found) if type(found) is tuple else found


def first_changed(stamps: Stamps, salt: str) -> str | None:
    return next((name for name, then in stamps.items() if not secrets.matches(then, stamp(name), salt)), None)
