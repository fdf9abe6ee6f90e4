"""What a piece of work depends on, in parts, so that a change can be named."""

import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import xxhash

import adryad
from adryad.records.capture import Captured
from adryad.records.fingerprints import Fingerprint
from adryad.vertex import modules

Prints = dict[str, str]  # By what a user would call the part.

_CREDENTIAL = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)  # A new one gives the same answers.


def digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


def of_capture(captured: Captured) -> Prints:
    """Ask before its first call, which may change what it holds."""
    if captured.prints is None:
        found = Fingerprint(captured.define()[0], captured.module_values())
        imported = {name for code in found.code for name in modules.imported_by(code)}
        sources, packages = modules.behind(found.modules | imported)
        sources = [
            each for each in sources if each[0].endswith((".py", ".so"))
        ]  # Data counts if it is opened.
        words = found.words.union(*(_words_in(path) for _, path in sources))
        variables = {
            name: os.environ[name]
            for name in sorted(words.intersection(os.environ))
            if not _CREDENTIAL.search(name)
        }
        captured.prints = {
            "its code": found.of_code().hex(),
            "a value that it uses": found.of_value().hex(),
            "a local module": digest([(name, _contents(path)) for name, path in sources]),
            "a package's version": digest([(name, _version(name)) for name in packages]),
            "an environment variable": digest(variables),
        }
    return captured.prints


def of_programs(arguments: Iterable[Any]) -> Prints:
    found = Fingerprint(list(arguments))
    captures = [of_capture(each) for each in found.captures]
    prints = {name: digest([each[name] for each in captures]) for name in (captures[0] if captures else ())}
    return (
        {"the version of Python or adryad": digest((sys.version_info[:2], adryad.__version__))}
        | prints
        | {"its steps": found.of_value().hex()}
    )


def first_difference(then: Prints, now: Prints) -> str | None:
    return next((name for name in (*now, *then) if then.get(name) != now.get(name)), None)


def _contents(path: str) -> str:
    with open(path, "rb") as file:
        return xxhash.xxh3_128_hexdigest(file.read())


def _words_in(path: str) -> set[str]:
    if not path.endswith(".py"):
        return set()
    with open(path, encoding="utf-8", errors="replace") as file:
        return set(re.findall(r"""["'](\w+)["']""", file.read()))


@cache
def _version(top: str) -> object:
    """With those of the packages that it requires, which do much of its work."""
    try:
        required = importlib.metadata.requires(top) or []
    except importlib.metadata.PackageNotFoundError:
        required = []
    names = sorted({re.split(r"[^\w.-]", each)[0] for each in required if "extra" not in each})
    return modules.version_of(top), [
        (name, each.version) for name in names for each in importlib.metadata.distributions(name=name)
    ]
