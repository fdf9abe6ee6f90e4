"""Staging in an object store, which cannot rename.

The winners' files are copied to names that no other write uses. Readers go by the manifest, which comes last.
"""

import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import xxhash

from adryad.errors import DataError, UsageError
from adryad.storage.commit.staging import PART, Staging
from adryad.storage.filesystems.access import explaining_errors
from adryad.storage.filesystems.urls import is_web, links, without_secrets
from adryad.storage.manifest import (
    IN_FILE,
    IN_NAMES,
    STORED_PART,
    UNDERWAY,
    VERSION_IN_FILE,
    Manifest,
    is_of_manifest,
    is_table,
    read_manifest,
    write_file,
    write_manifest,
)

DRAFTS = "_adryad.drafts"


class InObjectStore(Staging):
    @property
    def _filesystem(self) -> Any:
        return self._storage.filesystem(self._target)

    def start(self) -> None:
        target = self._target
        if is_web(target) or links(target)[1] != target:
            raise UsageError(
                f"{without_secrets(target)} can only be read; write to a folder, or a URL such as s3://bucket/out"
            )
        self._tag = f".{os.urandom(6).hex()}"
        self.drafts = f"{target}/{DRAFTS}{self._tag}"
        with explaining_errors("write in", target):
            self._check_target(self._without_leftovers(self._sizes()))
            self._storage.make_folder(self.drafts)
            # A missing bucket, or no right to write, shows now and not after the work.
            self._filesystem.pipe_file(f"{self.drafts}/started", b"")

    def _sizes(self) -> dict[str, int]:
        root = self._filesystem._strip_protocol(self._target)
        return {
            path.removeprefix(root).lstrip("/") or ".": found["size"]
            for path, found in self._filesystem.find(root, detail=True).items()
            if path[-1] != "/"
        }

    def _without_leftovers(self, names: Collection[str]) -> list[str]:
        """The keys within the target, but for those that a killed write left behind."""
        if not (UNDERWAY in names or any(map(is_of_manifest, names))):
            return [name for name in names if not name.startswith(DRAFTS)]
        is_first = UNDERWAY in names and self._standing() is None
        kept = [name for name in names if not _is_leftover(name)]
        return [name for name in kept if not (is_first and is_of_manifest(name))]

    def _standing(self) -> Manifest | None:
        """The manifest that readers go by. A damaged one is empty."""
        with suppress(DataError):
            return read_manifest(self._storage, self._target)
        return {}

    def _prepare(self) -> None:
        with explaining_errors("write in", self._target):
            self._earlier = sizes = self._sizes()
            self._check_target(self._without_leftovers(sizes))
            self._manifest = self._with_sizes(lambda path: sizes[path.removeprefix(f"{self._target}/")])
            self._filesystem.pipe_file(f"{self._target}/{UNDERWAY}", b"")
            finals = [f"{self._target}/{name}" for name in self._named]
            for folder in {final.rpartition("/")[0] for final in finals}:
                self._storage.make_folder(folder)
            with ThreadPoolExecutor(16) as copying:
                list(copying.map(self._filesystem.cp_file, self._named.values(), finals))
            self._before = _digest(self._standing()) if self.commit else None

    def keep_for_later(self, folder: str) -> None:
        with explaining_errors("write in", self._target):
            write_manifest(self._storage, self.drafts, self._manifest)

    def publish(self) -> None:
        with explaining_errors("write in", self._target):
            self._replaced = self._standing()
            if self._is_resumed:
                self._manifest = read_manifest(self._storage, self.drafts) or {}
                if not self._manifest or (self._replaced and _digest(self._replaced) != self._before):
                    return  # A later write has taken its place.
            if self._replaced == {}:  # Readers would stop at it, whatever lay beside it.
                self._remove([name for name in self._sizes() if is_of_manifest(name)])
            generation = (self._replaced or {}).get("generation", 0) + 1
            write_manifest(
                self._storage, self._target, self._manifest | {"generation": generation}, self._tag
            )

    def retract(self) -> bool:
        if not is_table(self._manifest):
            self._remove([name for name in self._sizes() if is_of_manifest(name) and self._tag in name])
        elif self._replaced and self._replaced["version"] == VERSION_IN_FILE:
            write_file(self._storage, self._target, self._replaced)
        else:
            self._remove([IN_FILE])
        return True

    def tidy(self) -> None:
        """Removes the replaced output. The next write removes what this one cannot."""
        self.is_kept = True
        if self._is_resumed and self.is_published():
            self._earlier = {name: size for name, size in self._sizes().items() if self._tag not in name}
        # Else another job has committed since.
        if self.is_published() if self.commit else self._committed() == self._named.keys():
            own = (UNDERWAY, IN_FILE) if is_table(self._standing() or {}) else (UNDERWAY,)
            old = [name for name in self._earlier if name not in own and _is_adryads(name)]
            self._remove(old)
            self._abort_uploads(f"{self._target}/{DRAFTS}")
        super().tidy()

    def _abort_uploads(self, start: str) -> None:
        """Aborts killed attempts' multipart uploads, which S3 bills for and no listing shows."""
        if "s3" in self._filesystem.protocol:
            bucket, key, _ = self._filesystem.split_path(start)
            found = self._filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
            for upload in found.get("Uploads", ()):
                if upload["Key"].startswith(key):
                    self._filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    def _remove(self, names: list[str]) -> None:
        # One at a time, since `rm` would take a name for a pattern.
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(f"{self._target}/{name}")

        with ThreadPoolExecutor(16) as removing:
            list(removing.map(remove, names))

    def _remove_drafts(self) -> None:
        with suppress(Exception):  # The next write tidies up what this one cannot.
            names = set(self._sizes())
            # Only these need the manifest, which may be the damaged one that this write was to replace.
            own = {name for name in names if self._tag in name and not name.startswith(DRAFTS)}
            self._remove(sorted(name for name in names if name.startswith(DRAFTS + self._tag)))
            if own and own.isdisjoint(self._committed()):
                self._remove(sorted(own))
                names -= own
            others = [name for name in names if name != UNDERWAY and not name.startswith(DRAFTS)]
            if UNDERWAY in names and (not others or self._standing() is not None):
                self._remove([UNDERWAY])
            self._abort_uploads(self.drafts)
            if not self._filesystem.async_impl:
                with suppress(OSError):
                    self._filesystem.rmdir(f"{self.drafts}/{IN_NAMES}")
                self._filesystem.rmdir(self.drafts)


def _digest(manifest: Manifest | None) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(manifest).encode())


def _is_leftover(name: str) -> bool:
    """Whether it is a file that a write may leave in an object store with no manifest to list it."""
    return name.startswith((DRAFTS, UNDERWAY)) or bool(STORED_PART.fullmatch(name.rpartition("/")[2]))


def _is_adryads(name: str) -> bool:
    return _is_leftover(name) or is_of_manifest(name) or bool(PART.fullmatch(name.rpartition("/")[2]))
