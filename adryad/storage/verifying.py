"""Checks the files that a reader has found in adryad's own output against that output's manifest."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn

from adryad.errors import DataError
from adryad.storage.filesystems.urls import inside, is_url, without_secrets
from adryad.storage.manifest import IN_FILE, IN_NAMES, Manifest, is_table

_LINES = (".txt", ".jsonl", ".csv", ".tsv")


class Verifier:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder = folder
        notes = manifest.get("written_as") or {}
        self._has_header = "delimiter" in notes and "columns" not in notes
        # A table's reader goes by the manifest, and its parts have checksums.
        self._records: dict[str, int] = {} if is_table(manifest) else manifest["parts"]
        self._sizes: dict[str, int] = dict(zip(self._records, manifest.get("sizes", ()), strict=False))

    def verify(self, found: Mapping[str, int], would_match: Callable[[str], bool] | None) -> None:
        """Raises DataError for a missing, cut or extra part. `found` has sizes by relative path."""
        if parts := sorted(found.keys() & self._records.keys()):
            suffix = "." + parts[0].rpartition(".")[2]
            for name in sorted(found.keys() - self._records.keys()):
                if name.endswith(suffix) or "part-" in name.rpartition("/")[2]:
                    self._refuse(f"holds {name}, which adryad did not write there")
        for name in parts:
            if (size := found[name]) != self._sizes.get(name, size):
                self._refuse(f"has a part, {name}, of {size:,} bytes, where it had {self._sizes[name]:,}")
            if not self._sizes and _seems_cut(inside(self._folder, name), size, self._least_lines(name)):
                self._refuse(f"has a part, {name}, that is too short for its {self._records[name]:,} records")
        if would_match:
            for name in sorted(self._records.keys() - found.keys()):
                if would_match(inside(self._folder, name)):
                    self._refuse(f"lacks its part {name}")

    def _least_lines(self, name: str) -> int:
        return self._records[name] and self._records[name] + self._has_header

    def _refuse(self, fault: str) -> NoReturn:
        raise DataError(
            f"the output {without_secrets(self._folder)} {fault}. Put that right, or write the folder again; "
            f"to read the files as they are now, delete its manifest, {IN_NAMES if self._sizes else IN_FILE}"
        )


def _seems_cut(path: str, size: int, lines: int) -> bool:
    """Whether a text part has too few lines, for a manifest of version 1, which has no sizes."""
    if not size or is_url(path) or not path.endswith(_LINES):
        return size == 0 < lines
    with open(path, "rb") as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b"")) < lines
