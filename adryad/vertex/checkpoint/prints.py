"""What a piece of work depends on, in parts, so that a change can be named."""

import decimal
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
from adryad.vertex.environment import shown_path

Prints = dict[str, str]  # By what a user would call the part.

# A new credential gives the same answers. `MAX_TOKENS` and `SORT_KEY` are not credentials.
_CREDENTIAL = re.compile(
    r"(API|ACCESS|AUTH|SESSION|BEARER|HF|GITHUB)_?(KEY|TOKEN)(_ID)?$|SECRET|PASSWORD", re.IGNORECASE
)
_READS_ARGUMENTS = {"argv", "parse_args", "parse_known_args"}
_IMPORTS_BY_NAME = {"import_module", "__import__"}
# Native code opens these, unseen by Python.
_OPENED_NATIVELY = (
    *(".parquet", ".arrow", ".feather", ".orc", ".h5", ".hdf5", ".duckdb"),
    *(".onnx", ".safetensors", ".gguf", ".pt", ".bin", ".model"),
)


def digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


OF_ENGINE = {"the version of Python or adryad": digest((sys.version_info[:2], adryad.__version__))}


def of_capture(captured: Captured) -> Prints:
    """Ask before its first call, which may change what it holds."""
    if captured.prints is None:
        found = Fingerprint(captured.define()[0], captured.module_values())
        names = {name for code in found.code for name in code.co_names}
        imported = {name for code in found.code for name in modules.imported_by(code)}
        if names & _IMPORTS_BY_NAME:
            imported |= {word for word in found.words if word.partition(".")[0].isidentifier()}
        sources, packages = _behind(found.modules | imported)
        words = found.words.union(*(_source(path)[1] for _, path in sources))
        variables = {
            name: os.environ[name]
            for name in sorted((words | {"TZ"}).intersection(os.environ) - {"_"})
            if not _CREDENTIAL.search(name)
        }
        values = "a value that it uses" if found.is_known else "a value cannot be compared, so perhaps it"
        arithmetic = decimal.getcontext()
        captured.prints = {
            "its code": found.of_code().hex(),
            values: found.of_value().hex(),
            "a local module": digest([(name, _source(path)[0]) for name, path in sources]),
            "a package's version": digest([(name, _version(name)) for name in packages]),
            "an environment variable": digest(variables),
            "the command line": digest(sys.argv[1:] if _READS_ARGUMENTS & (names | words) else None),
            "the decimal context": digest((arithmetic.prec, arithmetic.rounding)),
            "a file that it names": digest(
                [stamp(word) for word in sorted(words) if word.endswith(_OPENED_NATIVELY)]
            ),
        }
    return captured.prints


def stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _behind(names: Iterable[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """A package's data counts if it is opened; but a daemon opens a copy, so there it all counts."""
    files, packages = modules.behind(names)
    return [
        (name, path) for name, path in files if name.endswith((".py", ".so")) or shown_path(path) != path
    ], packages


@cache
def of_module(name: str) -> str:
    sources, packages = _behind([name])
    return digest(([_source(path)[0] for _, path in sources], list(map(_version, packages))))


def read_modules_again() -> None:
    """Only between jobs: within one, a worker keeps running the code that it has imported."""
    _source.cache_clear()
    of_module.cache_clear()


def of_programs(arguments: Iterable[Any]) -> Prints:
    found = Fingerprint(list(arguments))
    captures = [of_capture(each) for each in found.captures]
    prints = {name: digest([each.get(name) for each in captures]) for parts in captures for name in parts}
    return OF_ENGINE | prints | {"its plan": found.of_value().hex()}


def first_difference(then: Prints, now: Prints) -> str | None:
    return next((name for name in (*now, *then) if then.get(name) != now.get(name)), None)


@cache
def _source(path: str) -> tuple[str, set[str]]:
    """Its digest, and the words that are quoted in it or that read the command line."""
    with open(path, "rb") as file:
        contents = file.read()
    text = contents.decode(errors="replace") if path.endswith(".py") else ""
    words = {
        *re.findall(r"""["']([\w./-]+)["']""", text),
        *(each for each in _READS_ARGUMENTS if each in text),
    }
    return xxhash.xxh3_128_hexdigest(contents), words


@cache
def _version(top: str) -> object:
    """With those of the packages that it requires, which do much of its work."""
    try:
        required = importlib.metadata.requires(top) or []
    except importlib.metadata.PackageNotFoundError:
        providers = importlib.metadata.packages_distributions().get(top, ())
        required = [each for name in providers for each in importlib.metadata.requires(name) or ()]
    names = sorted({re.split(r"[^\w.-]", each)[0] for each in required if "extra" not in each})
    return modules.version_of(top), [
        (name, each.version) for name in names for each in importlib.metadata.distributions(name=name)
    ]
