"""Fingerprints of all that a function or stage depends on, in parts, so that a change can be named."""

import decimal
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any

import xxhash

import adryad
from adryad.checkpoint import secrets, variables
from adryad.checkpoint.secrets import Secret
from adryad.runtime import modules
from adryad.runtime.environment import shown_path
from adryad.udf.capture import Captured
from adryad.udf.fingerprints import Fingerprint

Fingerprints = dict[str, str]  # By what a user would call the part.
CodeName = tuple[str, int]

READS_ARGUMENTS = {"argv", "parse_args", "parse_known_args"}
_HASHING = {"hmac", "hashlib", "_hashlib"}  # With these, even an API key may shape the answer.
_IMPORTS_BY_NAME = {"import_module", "__import__"}
_NOT_RUN = {"tests", "__pycache__"}
# Native code opens these, unseen by Python.
_OPENED_NATIVELY = (
    *(".parquet", ".arrow", ".feather", ".orc", ".h5", ".hdf5", ".duckdb", ".db", ".sqlite"),
    *(".onnx", ".safetensors", ".gguf", ".pt", ".pth", ".bin", ".model"),
)


def digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


OF_PYTHON = {"the version of Python": digest(sys.version_info[:2])}
_ENGINE = "the version of Python or adryad"
OF_ENGINE = {_ENGINE: digest((sys.version_info[:2], adryad.__version__))}


class OfFunction(Fingerprints):
    functions: frozenset[CodeName]  # Those of the script that it can reach.


def name_of(code: CodeType) -> CodeName:
    return code.co_qualname, code.co_firstlineno


def of_capture(captured: Captured) -> OfFunction:
    """Ask before its first call, which may change what it holds. Nothing here may vary with adryad."""
    if not isinstance(captured.fingerprints, OfFunction):
        found = Fingerprint(captured.define()[0], captured.module_values())
        names = {name for code in found.code for name in code.co_names}
        imported = {name for code in found.code for name in modules.imported_by(code)}
        if names & _IMPORTS_BY_NAME:
            imported |= {word for word in found.words if word.partition(".")[0].isidentifier()}
        sources, packages = _behind(found.modules | imported)
        words = found.words.union(*(_source(path)[1] for _, path in sources))
        is_hashing = not _HASHING.isdisjoint(found.modules | imported | words)
        named = variables.among((words | {"TZ"}) - {"_"}, with_credentials=is_hashing)
        arguments = sys.argv[1:] if READS_ARGUMENTS & (names | words) else None
        values = "a value that it uses" if found.is_known else "a value cannot be compared, so perhaps it"
        arithmetic = decimal.getcontext()
        local = [(name, _source(path)[0]) for name, path in sources]
        captured.fingerprints = OfFunction(
            {
                "its code": secrets.guarded(found.of_code().hex(), _words_in(found.code)),
                values: secrets.guarded(found.of_value().hex(), found.words),
                "a local module": _digest_of(local, any(type(each) is Secret for _, each in local)),
                "a package's version": digest([(name, _version(name)) for name in packages]),
                "an installed package's code": digest(list(map(_code_of, packages))),
                "an environment variable": _digest_of(named, named.keys() - {"TZ"}),
                "the command line": _digest_of(arguments, arguments),
                "the decimal context": digest((arithmetic.prec, arithmetic.rounding)),
                "a file that it names": digest(list(map(stamp, _files_named(words)))),
            }
        )
        captured.fingerprints.functions = frozenset(map(name_of, found.code))
    return captured.fingerprints


def _digest_of(value: object, is_secret: object) -> str:
    return Secret(digest(value)) if is_secret else digest(value)


def _words_in(code: list[CodeType]) -> list[str]:
    """A keyword's name is in a tuple."""
    return [str(word) for each in code for word in (*each.co_varnames, *each.co_consts)]


def _files_named(words: set[str]) -> list[str]:
    quoted = re.findall(r"""['"]([^'"\n]+)['"]""", "\n".join(words))  # As in SQL.
    return sorted(word for word in words.union(quoted) if word.endswith(_OPENED_NATIVELY))


def stamp(path: str) -> tuple[int, ...] | None:
    """With that of a database's write-ahead log, where its latest changes are. Readers touch that too."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    found = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    for suffix in ("-wal", ".wal"):
        with suppress(OSError):
            if (
                log := os.stat(os.path.realpath(path) + suffix if os.path.islink(path) else path + suffix)
            ).st_size:
                found += log.st_size, log.st_mtime_ns
    return tuple(found)


def _behind(names: Iterable[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """A package's data counts if it is opened; but a daemon opens a copy, so there it all counts."""
    files, packages = modules.behind(names)
    return [
        (name, path) for name, path in files if name.endswith((".py", ".so")) or shown_path(path) != path
    ], [name for name in packages if name != "cloudpickle"]  # Only adryad uses it to stand for things.


@cache
def of_module(name: str) -> str:
    sources, packages = _behind([name])
    texts = [_source(path)[0] for _, path in sources]
    return _digest_of((texts, list(map(_version, packages))), any(type(each) is Secret for each in texts))


@cache
def of_packages_behind(name: str) -> str:
    return digest(list(map(_code_of, _behind([name])[1])))


def read_modules_again() -> None:
    """Only between jobs: within one, a worker keeps running the code that it has imported."""
    _source.cache_clear()
    of_module.cache_clear()
    of_packages_behind.cache_clear()


def of_programs(arguments: Iterable[Any]) -> OfFunction:
    found = Fingerprint(list(arguments))
    captures = [of_capture(each) for each in found.captures]
    by_name = {name: [each.get(name) for each in captures] for parts in captures for name in parts}
    merged = {name: _digest_of(parts, Secret in map(type, parts)) for name, parts in by_name.items()}
    of_all = OfFunction(OF_ENGINE | merged | {"its plan": found.of_value().hex()})
    of_all.functions = frozenset().union(*(each.functions for each in captures))
    return of_all


def first_difference(then: Fingerprints, now: Fingerprints, salt: str) -> str | None:
    changed = (name for name in (*now, *then) if not secrets.matches(then.get(name), now.get(name), salt))
    return next(changed, None)


def of_logged_calls(then: Fingerprints, now: Fingerprints) -> Fingerprints:
    """Release 0.1.0 logged its own version with Python's, and fewer parts."""
    if _ENGINE not in then:
        return then
    is_same_python = then.pop(_ENGINE) == digest((sys.version_info[:2], "0.1.0"))
    return now | then if is_same_python else then


@cache
def _source(path: str) -> tuple[str, set[str]]:
    """Its digest, and the words that are quoted in it or that read the command line."""
    with open(path, "rb") as file:
        contents = file.read()
    text = contents.decode(errors="replace") if path.endswith(".py") else ""
    words = {
        *re.findall(r"""["']([\w./-]+)["']""", text),
        *(each for each in READS_ARGUMENTS | _HASHING if each in text),
    }
    return secrets.guarded(xxhash.xxh3_128_hexdigest(contents), [text]), words


@cache
def _code_of(top: str) -> str:
    """An installed package's Python files, by their text, which a new installation leaves as it was."""
    spec = getattr(sys.modules.get(top), "__spec__", None) or importlib.util.find_spec(top)
    paths = [spec.origin] if spec and spec.origin and not spec.submodule_search_locations else []
    for root in (spec and spec.submodule_search_locations) or ():
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(name for name in inner if name.isidentifier() and name not in _NOT_RUN)
            paths += [os.path.join(folder, name) for name in sorted(names)]
    texts = xxhash.xxh3_128()
    for path in [each for each in paths if each.endswith(".py")]:
        with suppress(OSError), open(path, "rb") as file:
            texts.update(file.read())
    return texts.hexdigest()


@cache
def _version(top: str) -> object:
    """With those of the packages that it requires, which do much of its work."""
    try:
        required = importlib.metadata.requires(top) or []
    except importlib.metadata.PackageNotFoundError:
        providers = importlib.metadata.packages_distributions().get(top, ())
        required = [each for name in providers for each in importlib.metadata.requires(name) or ()]
    names = sorted({re.split(r"[^\w.-]", each)[0] for each in required if "extra" not in each} - {"adryad"})
    return modules.version_of(top), [
        (name, each.version) for name in names for each in importlib.metadata.distributions(name=name)
    ]
