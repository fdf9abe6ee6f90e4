"""Refuses to read a Delta, Iceberg or Hudi table as Parquet, since its files keep deleted rows."""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

from adryad.errors import UsageError
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.server_faults import fetch_with_retries
from adryad.storage.filesystems.urls import inside, is_url, is_web, links, parent_and_name, without_secrets

_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
PROBES_AT_ONCE = 16


class _Kind(NamedTuple):
    name: str
    log: str  # The folder that says which files count.
    entries: str  # A pattern for the names in that.
    usual: tuple[str, ...]  # Names to try where nothing can be listed.
    cure: str


_KINDS = (
    _Kind(
        "a Delta",
        "_delta_log",
        r"\d{20}\..*|_last_checkpoint",
        (f"{0:020}.json", "_last_checkpoint"),
        "the package deltalake, as in `ad.from_arrow(DeltaTable(path).to_pyarrow_table())`",
    ),
    _Kind(
        "an Iceberg",
        "metadata",
        rf"(v\d+|\d+(-{_UUID}|-\w+)?)(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text",
        ("version-hint.text", "v1.metadata.json"),
        "the package pyiceberg, as in `ad.from_arrow(table.scan().to_arrow())`",
    ),
    _Kind("a Hudi", ".hoodie", r"hoodie\.properties", ("hoodie.properties",), "a reader for Hudi"),
)
_BY_LOG = {kind.log: kind for kind in _KINDS}


def is_log_entry(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    kind = _BY_LOG.get(folder.rpartition("/")[2])
    return bool(kind and re.fullmatch(kind.entries, name))


def refuse_tables(storage: Storage, root: str, paths: Iterable[str], log_entries: Iterable[str]) -> None:
    """Raises if a path is in a table. `log_entries` are those that a URL's listing saw below `root`."""
    if is_web(root):  # Each question is a request, and all three put a UUID in their files' names.
        paths = [path for path in paths if re.search(_UUID, path.rpartition("/")[2]) and "?" not in path]
    folders = {parent_and_name(path)[0] for path in paths}
    if not is_url(root):
        folders = set(map(os.path.realpath, folders))
    above = sorted({each for folder in folders for each in _upwards(folder)})
    listed = inside(root, "") if is_url(root) and not is_web(root) else None
    unseen = [each for each in above if not (listed and links(each)[1].startswith(links(listed)[1]))]
    asked = list(product(unseen, _KINDS))
    with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
        answers = (pool.map if is_url(root) else map)(partial(_has_log, storage), asked)
        found = {each for each, answer in zip(asked, answers, strict=True) if answer}
    for entry in log_entries:
        folder, log = parent_and_name(parent_and_name(entry)[0])
        found.add((folder, _BY_LOG[log]))
    for folder, kind in product(above, _KINDS):
        if (folder, kind) in found:
            raise UsageError(
                f"{without_secrets(folder)} is {kind.name} table. Its Parquet files still hold rows that "
                f"were deleted or replaced, and only its `{kind.log}` says which. Read it with {kind.cure}"
            )


def _upwards(folder: str) -> Iterator[str]:
    """The folder and those above it. A log's own Parquet files may be read."""
    while True:
        yield folder
        parent, name = parent_and_name(folder)
        is_top = links(parent)[1].endswith("://") and not links(parent)[2]
        if not name or is_top or name in ("_delta_log", ".hoodie"):
            return
        folder = parent


def _has_log(storage: Storage, asked: tuple[str, _Kind]) -> bool:
    folder, kind = asked
    log = inside(folder, kind.log)
    if not is_web(log):
        try:
            return any(re.fullmatch(kind.entries, name) for name in storage.names_in(log))
        except PermissionError:
            pass
        except OSError:
            return False

    def exists(name: str) -> bool:
        with suppress(OSError):
            path = inside(log, name)
            return (
                bool(fetch_with_retries(path, lambda: storage.describe(path)))
                if is_url(log)
                else os.path.exists(path)
            )
        return False

    return any(map(exists, kind.usual)) and not exists("no-such-entry")  # Some servers answer to any name.
