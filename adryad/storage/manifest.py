"""The file that marks a folder as adryad's output, and says what is in it."""

import json
import re
from typing import Any

from adryad.errors import DataError
from adryad.storage.places import Storage

MANIFEST = "_adryad.json"
UNDERWAY = "_adryad.underway"  # In an object store: parts may be here that no manifest lists yet.
VERSION = 1
STORED_PART = re.compile(
    r"part-[\d_]+\.[0-9a-f]{12}\..*"
)  # In an object store, a part's name has its write's.

Manifest = dict[str, Any]


def write_manifest(storage: Storage, folder: str, manifest: Manifest) -> None:
    with storage.open(f"{folder}/{MANIFEST}", "wb") as file:
        file.write(json.dumps({"version": VERSION} | manifest, indent=1).encode())


def read_manifest(storage: Storage, folder: str) -> Manifest | None:
    try:
        with storage.open(f"{folder}/{MANIFEST}", "rb") as file:
            manifest: Manifest = json.loads(file.read())
        version, _ = manifest["version"], manifest["parts"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{folder}/{MANIFEST} is damaged ({error!r}); restore it, or write the folder again"
        ) from None
    if version != VERSION:
        raise DataError(f"{folder} is in version {version} of adryad's format; upgrade adryad to read it")
    return manifest
