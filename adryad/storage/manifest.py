"""The manifest, which marks a folder as adryad's output and says what is in it.

Polars reads every file in a folder that is not empty, hidden or not. So the manifest of parts that other
programs can read is held in the names of empty files. A table's is a JSON file.
"""

import base64
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import xxhash

from adryad.errors import DataError
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import inside, is_url, links, without_secrets

IN_FILE = "_adryad.json"
IN_NAMES = "_adryad"
UNDERWAY = "_adryad.underway"  # In an object store: parts may be here that no manifest lists yet.
VERSION_IN_FILE, VERSION_IN_NAMES = 1, 2
# In an object store, a part's name has its write's.
STORED_PART = re.compile(r"part-[\d_]+\.[0-9a-f]{12}\..*")
_PIECE = re.compile(r"_((\d+)(?:\.[0-9a-f]{12})?)\.(\d+)-of-(\d+)\.([\w-]+)")
_PIECE_LENGTH = 200

Manifest = dict[str, Any]


def is_of_manifest(name: str) -> bool:
    """Whether a path within an output's folder is a file of its manifest."""
    folder, _, piece = name.partition("/")
    return name == IN_FILE or (folder == IN_NAMES and bool(_PIECE.fullmatch(piece)))


def is_table(manifest: Manifest) -> bool:
    return "table" in (manifest.get("written_as") or {})


def write_manifest(storage: Storage, folder: str, manifest: Manifest, tag: str = "") -> None:
    """Writes a manifest, which counts once its last file is there. `tag` names the write."""
    if is_table(manifest):
        return write_file(storage, folder, manifest)
    packed = zlib.compress(json.dumps({"version": VERSION_IN_NAMES} | manifest).encode(), 9)
    text = base64.urlsafe_b64encode(packed).decode().rstrip("=")
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    # An output that is copied over an older one must not blend its pieces with that one's.
    tag = tag or f".{xxhash.xxh3_64_hexdigest(packed)[:12]}"
    storage.make_folder(folder := inside(folder, IN_NAMES))

    def write(number: int) -> None:
        name = f"_{manifest.get('generation', 0)}{tag}.{number + 1}-of-{len(pieces)}.{pieces[number]}"
        storage.open(inside(folder, name), "wb").close()

    with ThreadPoolExecutor(16) as writing:
        list(writing.map(write, range(len(pieces))))


def write_file(storage: Storage, folder: str, manifest: Manifest) -> None:
    with storage.writing(inside(folder, IN_FILE)) as file:
        file.write(json.dumps({"version": VERSION_IN_FILE} | manifest, indent=1).encode())


def write_stamp(folder: str) -> int | None:
    """A stamp that tells one write of a folder on a disk from the next. None if it has no manifest."""
    for name in (IN_NAMES, IN_FILE):
        with suppress(OSError):
            return os.stat(f"{folder}/{name}").st_mtime_ns
    return None


def read_manifest(storage: Storage, folder: str) -> Manifest | None:
    try:
        in_file, names = _in_file(storage, folder), _names_in(storage, inside(folder, IN_NAMES))
        found = [_parsed(folder, each) for each in (_in_names(storage, folder, names), in_file) if each]
        # In an object store, a write may be just making its own.
        if not found and any(map(_PIECE.fullmatch, names)) and not is_underway(storage, folder):
            raise ValueError(f"a file is missing from {IN_NAMES}")
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise DataError(
            f"the manifest of {without_secrets(folder)} is damaged ({error!r}); "
            "restore it, or write the folder again"
        ) from None
    return max(found, key=lambda each: each.get("generation", 0), default=None)


def is_underway(storage: Storage, folder: str) -> bool:
    return is_url(folder) and storage.filesystem(folder).exists(links(inside(folder, UNDERWAY))[1])


def _names_in(storage: Storage, folder: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return storage.names_in(folder)
    return []


def _in_file(storage: Storage, folder: str) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError), storage.open(inside(folder, IN_FILE), "rb") as file:
        return file.read() or b" "  # An empty one is there, and damaged.
    return None


def _in_names(storage: Storage, folder: str, names: Iterable[str]) -> bytes | None:
    """Of the manifests that have all their pieces, the highest generation's, and of those the newest."""
    writes: defaultdict[tuple[int, str, int], dict[int, re.Match[str]]] = defaultdict(dict)
    for found in filter(None, map(_PIECE.fullmatch, names)):
        write, generation, number, count, _ = found.groups()
        writes[int(generation), write, int(count)][int(number)] = found
    if not (whole := sorted(key for key, pieces in writes.items() if len(pieces) == key[2])):
        return None
    latest = [[x for _, x in sorted(writes[key].items())] for key in whole[::-1] if key[0] == whole[-1][0]]
    if len(latest) > 1:
        latest.sort(key=lambda pieces: -_modified(storage, inside(folder, f"{IN_NAMES}/{pieces[0][0]}")))
    return zlib.decompress(base64.urlsafe_b64decode("".join(piece[5] for piece in latest[0]) + "=="))


def _modified(storage: Storage, path: str) -> float:
    """0 if that is not known, as when a later write has just removed the file."""
    with suppress(FileNotFoundError, NotImplementedError):
        if is_url(path):
            return float(storage.filesystem(path).modified(links(path)[1]).timestamp())
        return os.stat(path).st_mtime
    return 0


def _parsed(folder: str, text: bytes) -> Manifest:
    manifest: Manifest = json.loads(text)
    if (version := manifest["version"]) not in (VERSION_IN_FILE, VERSION_IN_NAMES):
        raise DataError(
            f"{without_secrets(folder)} is in version {version} of adryad's format; upgrade adryad to read it"
        )
    if not isinstance(manifest["parts"], dict):
        raise TypeError("its parts are not a mapping")
    return manifest
