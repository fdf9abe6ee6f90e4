"""Picks the staging for an output folder: on a disk, or in an object store."""

import os

from adryad.storage.commit.log import Note
from adryad.storage.commit.staging import Staging
from adryad.storage.commit.staging_in_store import DRAFTS, InObjectStore
from adryad.storage.commit.staging_on_disk import OnDisk
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url


def _staging(storage: Storage, target: str, overwrite: bool) -> Staging:
    if is_url(target):
        return InObjectStore(storage, target, overwrite)
    return OnDisk(storage, os.path.realpath(target), overwrite)


def stage(storage: Storage, target: str, overwrite: bool) -> Staging:
    (staging := _staging(storage, target, overwrite)).start()
    return staging


def resumed(storage: Storage, target: str, note: Note) -> Staging:
    """The staging that an earlier run has prepared."""
    staging = _staging(storage, target, True)
    staging.drafts = f"{target if is_url(target) else os.path.dirname(target)}/{note['drafts']}"
    staging._tag = note["drafts"].removeprefix(DRAFTS) if is_url(target) else ""
    staging.commit, staging._before, staging._is_resumed = note["commit"], note["before"], True
    staging.has_options = note["needs_secrets"]
    return staging
