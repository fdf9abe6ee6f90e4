"""Glob matching: the files that one path or pattern names, by the same rules on a disk and at a URL."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from adryad.errors import AdryadError, InputNotFound, UsageError
from adryad.storage.filesystems import disk_files
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_web, links, reason_without_secrets, without_secrets
from adryad.storage.manifest import IN_FILE, IN_NAMES

FOLDER_MARKER = "_$folder$"  # Hadoop leaves an empty object of this suffix beside each folder.
Found = dict[str, tuple[int, Any]]  # Each file's size and version.


class Matches(NamedTuple):
    root: str  # The folder that the search starts from.
    files: Found
    log_entries: tuple[str, ...] = ()  # Of Delta tables and their like, that a URL's listing came across.
    outputs: tuple[str, ...] = ()  # Folders with a manifest, which count even if no part is left.
    would_match: Callable[[str], bool] | None = None  # Of any path, unless one file was named.


def is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(FOLDER_MARKER)


def _shows(path: str, pattern: str) -> bool:
    """Whether a pattern gives this path: `*.py` finds `__init__.py`, but a bare `*` skips hidden names."""
    named = list(filter(is_hidden, pattern.split("/")))
    hidden = list(filter(is_hidden, path.split("/")))
    if glob.has_magic(last := pattern.rpartition("/")[2]) and last.strip("*"):
        hidden = [
            part
            for part in hidden
            if part.startswith((".", "_temporary", "_adryad")) or part.endswith(FOLDER_MARKER)
        ]
    return all(any(part == each or fnmatchcase(part, each) for each in named) for part in hidden)


def _fixed_and_rest(path: str, is_folder: Callable[[str], bool]) -> tuple[str, str]:
    """The folders that mean themselves, brackets and all, each with its slash; and the pattern below them."""
    fixed = ""
    for level in path.split("/")[:-1]:
        if glob.has_magic(level) and ("*" in level or not is_folder(fixed + level)):
            break
        fixed += f"{level}/"
    return fixed, path.removeprefix(fixed)


def _readings(pattern: str) -> list[str]:
    """The patterns to try: with brackets literal in all levels, then in the folders, then in none."""
    folders, slash, name = pattern.rpartition("/")
    in_folders = folders.replace("[", "[[]") + slash
    return list(dict.fromkeys([in_folders + name.replace("[", "[[]"), in_folders + name, pattern]))


def on_disk(path: str, only_folders: bool) -> Matches:
    outputs: list[str] = []
    if os.path.exists(path):
        found = dict(_files_at(path, outputs))
        would_match = None if path in found else _under(f"{path}/", "", False)
        return Matches(path, found, (), tuple(outputs), would_match)
    fixed, rest = _fixed_and_rest(path, os.path.isdir)
    for pattern in _readings(rest):
        search = partial(glob.glob, root_dir=fixed, recursive=True)
        names = search(pattern + "/" * only_folders)
        paths = [(fixed + name).rstrip("/") for name in names if _shows(name, pattern)]
        if found := dict(file for each in paths for file in _files_at(each, outputs)):
            break
    manifests = search(os.path.join(os.path.dirname(pattern), f"{IN_NAMES}*"))
    outputs += [os.path.dirname(fixed + name) for name in manifests]
    return Matches(fixed.removesuffix("/"), found, (), tuple(outputs), _under(fixed, pattern, only_folders))


def _under(start: str, pattern: str, only_folders: bool) -> Callable[[str], bool]:
    is_wanted = _matcher(pattern, only_folders)
    return lambda path: path.startswith(start) and is_wanted(path.removeprefix(start))


def _files_at(start: str, outputs: list[str]) -> Iterator[tuple[str, tuple[int, Any]]]:
    paths = [start]
    for path in paths:
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(path)
                paths += [f"{path}/{name}" for name in names if not is_hidden(name)]
                outputs += [path] * (IN_NAMES in names or IN_FILE in names)
                continue
        except OSError as error:
            raise InputNotFound(f"cannot read {path}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(
                f"{path} is not a regular file, so workers cannot share it or read it again. "
                "Save it to a file, or use `ad.from_iterable`"
            )
        yield path, (status.st_size, disk_files.version_of(status))


def at_url(storage: Storage, url: str, only_folders: bool) -> Matches:
    from adryad.storage.filesystems.server_faults import with_retries

    if is_web(url):
        return _on_the_web(storage, url)
    return with_retries(url, partial(_in_store, storage, url, only_folders), has_answered=False)


def _on_the_web(storage: Storage, url: str) -> Matches:
    """Matches a pattern against the links of index pages. A `?` starts a query."""
    from adryad.storage.filesystems.server_faults import with_retries

    def unless_missing(error: OSError) -> None:
        """fsspec would pass over a page that broke off."""
        if not isinstance(error, FileNotFoundError):
            raise error

    before, own, after = links(url)
    filesystem, names, found = storage.filesystem(url), [own], Found()
    try:
        if "*" in own.partition("?")[0]:
            linked = partial(filesystem.glob, own, on_error=unless_missing)
            names = [name for name in with_retries(url, linked, has_answered=False) if _shows(name, own)]
        for path in (before + name + after for name in names):
            found[path] = with_retries(path, partial(storage.describe, path), has_answered=bool(found))
    except AdryadError:
        raise
    except Exception as error:
        why = reason_without_secrets(error.__cause__ or error, url)
        raise InputNotFound(f"cannot fetch {without_secrets(url)} ({why}); check the address") from None
    return Matches(url, found)


def _in_store(storage: Storage, url: str, only_folders: bool) -> Matches:
    from adryad.storage.filesystems.store_files import version_of
    from adryad.storage.table_folders import is_log_entry

    filesystem = storage.filesystem(url)
    path, url_of = _naming(filesystem, url)
    info = _info(filesystem, path)
    named = {url: (info["size"] or 0, version_of(info))} if info.get("type") == "file" else {}
    if named and info["size"] and not only_folders:
        return Matches(url, named)
    # An empty object may be the marker of a folder of its name.
    fixed, rest, narrowed = f"{path}/", "", {}
    if not info and glob.has_magic(path):
        fixed, rest = _fixed_and_rest(path, lambda folder: bool(_info(filesystem, folder)))
        if "s3" in filesystem.protocol:  # So that `logs-2026-*` does not list the whole bucket.
            narrowed = {"prefix": re.split(r"[*?[]", rest)[0]}
    try:
        listed = filesystem.find(root := fixed.removesuffix("/"), detail=True, **narrowed)
        if isinstance(listed, list):  # adlfs stops at a marker, unless it starts from the container.
            container, _, prefix = root.partition("/")
            listed = filesystem.find(container, detail=True, prefix=prefix)
    except PermissionError:
        if not named:
            raise
        listed = {}
    below = {f"/{name.lstrip('/')}": info for name, info in listed.items()}
    start = f"/{root.lstrip('/')}".rstrip("/") + "/"
    below = {name.removeprefix(start): info for name, info in below.items() if name.startswith(start)}
    if named and not below:
        return Matches(url, named)
    folders = {each for name in {x.rpartition("/")[0] for x in below} for each in _starts(name)}
    names = [x for x, info in below.items() if x and x[-1] != "/" and (info["size"] or x not in folders)]
    for pattern in _readings(rest):
        if wanted := list(filter(_matcher(pattern, only_folders), names)):
            break
    marked = {f"/{name}".rpartition(f"/{IN_NAMES}")[0][1:] for name in names if f"/{IN_NAMES}" in f"/{name}"}
    is_reached = _matcher(os.path.dirname(pattern), False)
    is_wanted = _under(links(url_of(start))[1], pattern, only_folders)
    return Matches(
        url_of(root),
        {url_of(start + name): (below[name]["size"], version_of(below[name])) for name in wanted},
        tuple(url_of(start + name) for name in names if is_log_entry(start + name)),
        tuple(url_of((start + name).rstrip("/")) for name in marked if is_reached(name)),
        lambda url: is_wanted(links(url)[1]),
    )


def _info(filesystem: Any, path: str) -> dict[str, Any]:
    """A key's metadata; empty if it is missing, which S3 may call "forbidden"."""
    try:
        info: dict[str, Any] = filesystem.info(path)
    except FileNotFoundError, PermissionError:
        return {}
    return info


def _naming(filesystem: Any, url: str) -> tuple[str, Callable[[str], str]]:
    """The filesystem's own name for a URL, and the way back from such names."""
    before, own, after = links(url)
    path = filesystem._strip_protocol(own)
    start, lead = own.removesuffix(path.lstrip("/")), ""
    if not own.endswith(path.lstrip("/")):  # As `abfs://box@account/key` is `box/key`.
        start, lead = "/".join(own.split("/")[:3]), path.lstrip("/").partition("/")[0]
    return path, lambda name: before + start + name.lstrip("/").removeprefix(lead) + after


def _starts(name: str) -> list[str]:
    return list(accumulate(name.split("/"), "{}/{}".format))


def _matcher(pattern: str, only_folders: bool) -> Callable[[str], bool]:
    """A test of whether a pattern matches a file or a folder above it. An empty one matches the root."""
    matches = re.compile(glob.translate(pattern, recursive=True, include_hidden=True)).fullmatch

    def is_wanted(name: str) -> bool:
        levels = name.split("/")
        starts = ["", *_starts(name)][: -1 if only_folders else None]
        return any(
            (depth or not pattern or pattern == "**")
            and matches(start)
            and _shows(start, pattern)
            and not any(map(is_hidden, levels[depth:]))
            for depth, start in enumerate(starts)
        )

    return is_wanted
