"""Ships the user's own modules to the daemons, and lists the packages that must be there already."""

import ast
import importlib.metadata
import io
import linecache
import os
import shutil
import sys
import tokenize
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, all_suffixes
from itertools import takewhile
from modulefinder import ModuleFinder
from types import CodeType

import xxhash

from adryad.errors import CaptureError
from adryad.introspection import is_user_file, is_user_module
from adryad.udf.source import tree_of
from adryad.wire.messages import Package

MOST_DATA_FILE_BYTES = 1 << 20
MOST_BYTES = 256 << 20
SCRIPT = "__script__"  # Only so that tracebacks can show its lines.
_CODE_SUFFIXES = tuple(all_suffixes())
_STRAIGHT = (ast.Import, ast.ImportFrom, ast.Expr, ast.Assign, ast.AnnAssign, ast.Global, ast.Nonlocal)

Files = tuple[tuple[str, str, int, int], ...]  # Each one's name in the archive, path, size and time.


def _spec(top: str) -> ModuleSpec | None:
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    with suppress(ImportError, ValueError):
        return next(filter(None, specs), None)
    return None


def _spec_as_loaded(top: str) -> ModuleSpec | None:
    """Since it was loaded, the working folder or `sys.path` may have changed."""
    spec: ModuleSpec | None = getattr(sys.modules.get(top), "__dict__", {}).get("__spec__")
    if spec and spec.name == top:
        is_package = spec.submodule_search_locations is not None
        if is_package or os.path.basename(spec.origin or "").partition(".")[0] == top:
            return spec
    return _spec(top)


def _is_own(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.has_location and spec.origin else spec.submodule_search_locations or ()
    return spec.name not in ("adryad", "__main__") and any(
        os.path.exists(each) and is_user_file(each) for each in places
    )


@lru_cache(maxsize=4096)
def imported_by(code: CodeType) -> list[str]:
    """The top-level names in its absolute imports. A worker asks too, and may not have the source."""
    found = ModuleFinder().scan_opcodes(code)
    return [details[-1].partition(".")[0] for kind, details in found if kind == "absolute_import"]


def surely_imported_by(code: CodeType) -> Iterator[str]:
    """Those that a function imports before any branch or `try`."""
    node = tree_of(code) if imported_by(code) else None
    body = node.body if node and not isinstance(node, ast.Lambda) else []
    return _imported_in(takewhile(lambda statement: isinstance(statement, _STRAIGHT), body))


def _imported_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


@lru_cache(maxsize=4096)
def _imports_of(path: str, _edition: object = None) -> tuple[frozenset[str], frozenset[str]]:
    """What a source file may import, and what it surely does as it loads."""
    try:
        with open(path, "rb") as file:
            tree = ast.parse(file.read())
    except OSError, SyntaxError, ValueError:
        return frozenset(), frozenset()
    at_once = [node for node in tree.body if not getattr(node, "is_lazy", False)]
    return frozenset(_imported_in(ast.walk(tree))), frozenset(_imported_in(at_once))


def _files_of(spec: ModuleSpec) -> Iterator[tuple[str, str]]:
    if spec.submodule_search_locations is None and spec.origin:
        yield os.path.basename(spec.origin), spec.origin
    for root in spec.submodule_search_locations or ():
        for path in _files_in(root, in_package=False, above=()):
            yield os.path.join(spec.name, os.path.relpath(path, root)), path


def _files_in(folder: str, in_package: bool, above: tuple[str, ...]) -> Iterator[str]:
    """Without `__init__.py` in it or above it, a folder may be anything, such as the job's input."""
    if (real := os.path.realpath(folder)) in above or not os.access(folder, os.R_OK | os.X_OK):
        return
    names = [name for name in os.listdir(folder) if name[0] != "." and name != "__pycache__"]
    if "pyvenv.cfg" in names:
        return
    in_package |= "__init__.py" in names
    for name, path in ((name, os.path.join(folder, name)) for name in names):
        if os.path.isdir(path) and (in_package or name.isidentifier()):
            yield from _files_in(path, in_package, (*above, real))
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            is_data = in_package and os.path.getsize(path) <= MOST_DATA_FILE_BYTES
            if is_data or name.endswith(_CODE_SUFFIXES):
                yield path


def pack(named: Iterable[str]) -> tuple[str, bytes]:
    """The digest and archive of the user's modules: those loaded, those `named`, and all that they import."""
    loaded = {name.partition(".")[0] for name in list(sys.modules) if is_user_module(name)}
    files = behind(loaded.union(named))[0]
    if os.path.isfile(script := getattr(sys.modules["__main__"], "__file__", None) or ""):
        files.append((SCRIPT, script))
    return _archive(tuple([(name, path, *_edition(path)) for name, path in files]))


def _edition(path: str) -> tuple[int, int]:
    return (status := os.stat(path)).st_size, status.st_mtime_ns


def behind(modules: Iterable[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The user's files that these modules may load, by name and path; and the installed packages."""
    tops, files, packages = sorted({name.partition(".")[0] for name in modules}), [], []
    for top in tops:
        if (
            spec := None
            if top in sys.stdlib_module_names or top in ("adryad", "__main__")
            else _spec_as_loaded(top)
        ):
            packages += [top] * (not _is_own(spec))
            for name, path in _files_of(spec) if _is_own(spec) else ():
                files.append((name, path))
                if name.endswith(".py"):
                    tops += sorted(_imports_of(path, _edition(path))[0].difference(tops))
    return sorted(files), sorted(packages)


@lru_cache(maxsize=1)
def _archive(files: Files) -> tuple[str, bytes]:
    if (size := sum(each[2] for each in files)) > MOST_BYTES:
        raise CaptureError(
            f"your own modules come to {size >> 20} MiB, and at most {MOST_BYTES >> 20} can be sent to "
            f"the daemons; the largest file is {max(files, key=lambda each: each[2])[1]}. Install large "
            "packages on the daemons' machines"
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, path, *_ in files:
            with open(path, "rb") as file:
                archive.writestr(zipfile.ZipInfo(name), file.read(), zipfile.ZIP_DEFLATED, 1)
    return xxhash.xxh3_128_hexdigest(packed.getbuffer()), packed.getvalue()


def packages_needed(modules: Iterable[str]) -> list[Package]:
    """The installed packages among these modules, and those that the user's own cannot load without."""
    names = sorted(modules)
    for name in names:
        if is_user_module(name) or name.startswith("adryad.storage."):
            path = sys.modules[name].__file__ or ""
            names += sorted(
                _imports_of(path, os.path.exists(path) and os.stat(path).st_mtime_ns)[1].difference(names)
            )
    tops = sorted(
        {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"adryad", "__main__"}
    )
    return [package for top in tops if (package := _installed(top))]


@cache
def _installed(top: str) -> Package | None:
    spec = _spec_as_loaded(top)
    return Package(top, version_of(top) or "") if spec and not _is_own(spec) else None


def version_of(top: str) -> str | None:
    """None if it cannot be imported here."""
    importlib.invalidate_caches()
    if not _spec(top):
        return None
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(top)
    providers = importlib.metadata.packages_distributions().get(top, ())
    return importlib.metadata.version(providers[0]) if len(providers) == 1 else ""


def unpack(parent: str, digest: str, archive: bytes, keep: set[str]) -> str:
    """In a daemon. Returns the folder, and deletes the others that are not to be kept."""
    folder = f"{parent}/{digest}"
    if not os.path.isdir(folder):
        with suppress(OSError, zipfile.BadZipFile):  # The job's vertices then fail here, and run elsewhere.
            os.makedirs(f"{parent}/new", exist_ok=True)
            zipfile.ZipFile(io.BytesIO(archive)).extractall(f"{parent}/new")
            os.rename(f"{parent}/new", folder)
    with suppress(OSError):
        for name in set(os.listdir(parent)) - keep:
            shutil.rmtree(f"{parent}/{name}", ignore_errors=True)
    return folder


def show_script(folder: str, path: str) -> None:
    """In a worker: let tracebacks quote the script, which is on another machine."""
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(f"{folder}/{SCRIPT}") as file:
        linecache.cache[path] = 0, None, file.readlines(), path
