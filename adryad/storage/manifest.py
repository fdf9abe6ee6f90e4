"""The file that marks a folder as adryad's output, and says what is in it."""

import json
import os
import re
from typing import Any

from adryad.errors import DataError
from adryad.storage.places import Storage, inside, without_secrets

MANIFEST = "_adryad.json"
UNDERWAY = "_adryad.underway"  # In an object store: parts may be here that no manifest lists yet.
VERSION = 1
# In an object store, a part's name has its write's.
STORED_PART = re.compile(r"part-[\d_]+\.[0-9a-f]{12}\..*")

Manifest = dict[str, Any]


def write_manifest(storage: Storage, folder: str, manifest: Manifest) -> None:
    with storage.writing(inside(folder, MANIFEST)) as file:
        file.write(json.dumps({"version": VERSION} | manifest, indent=1).encode())


def edition(folder: str) -> int | None:
    """On a disk, where an overwrite gives new parts the old ones' names: which write a folder holds."""
    try:
        return os.stat(f"{folder}/{MANIFEST}").st_mtime_ns
    except OSError:
        return None


def read_manifest(storage: Storage, folder: str) -> Manifest | None:
    try:
        with storage.open(inside(folder, MANIFEST), "rb") as file:
            manifest: Manifest = json.loads(file.read())
        if (version := manifest["version"]) == VERSION and not isinstance(manifest["parts"], dict):
            raise TypeError("its parts are not a mapping")
    except FileNotFoundError, NotADirectoryError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{without_secrets(folder)}/{MANIFEST} is damaged ({error!r}); "
            "restore it, or write the folder again"
        ) from None
    if version != VERSION:
        raise DataError(
            f"{without_secrets(folder)} is in version {version} of adryad's format; upgrade adryad to read it"
        )
    return manifest
