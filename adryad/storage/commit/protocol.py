"""Two-phase commit of several outputs.

All are prepared before any is committed. Databases go first, since only folders can be put back. Once the
first output stands, the rest must follow: now, or from the log in a later run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from adryad.errors import DataError
from adryad.storage.commit.log import CommitLog, Note


class Participant(Protocol):
    """A folder, or all the tables of one database."""

    def begin(self) -> None:
        """Make what a kill could leave behind, so that `note` can tell of it."""

    def prepare(self) -> None:
        """Do all that may be refused. Readers see nothing yet."""

    def note(self) -> Note: ...

    def keep_for_later(self, folder: str) -> None:
        """Store what a later run would need to publish it."""

    def publish(self) -> None: ...

    def is_published(self) -> bool: ...

    def retract(self) -> bool:
        """Whether the old output is back."""

    def tidy(self) -> None:
        """Remove what was replaced, once all have been published and that has been logged."""

    def discard(self) -> None: ...

    def leave(self) -> None:
        """Let go, and keep what was prepared."""


def commit(
    parts: Sequence[Participant],
    log: CommitLog | None,
    entries: Callable[[], object],
    on_done: Callable[[Note], None],
) -> None:
    def save(state: str) -> None:
        notes = [each.note() for each in parts] if log else []
        if log and (state, notes) != (log.note.get("state"), log.note.get("parts")):
            log.save(state=state, entries=entries(), parts=notes)

    try:
        save("begun")
        for each in parts:
            each.begin()
        save("begun")
        for each in parts:
            each.prepare()
        if log:
            for each in parts[1:]:
                each.keep_for_later(log.path)
        save("prepared")
    except BaseException:
        _abandon(parts, log)
        raise
    published = 0
    try:
        for each in parts:
            each.publish()
            published += 1
    except Exception as error:
        if not log or _has_put_back(parts[: published + 1]):
            _abandon(parts, log)
            raise
        for each in parts:
            each.leave()
        raise DataError(
            f"the commit was interrupted: {error}. Run the script again, and it will be finished"
        ) from None
    _end(parts, log, on_done)


def _has_put_back(parts: Sequence[Participant]) -> bool:
    with suppress(Exception):
        parts[-1].leave()
        standing = [each for each in parts if each.is_published()]
        # A later run goes by the first, so that is put back last; a database cannot be at all.
        return not any(each.note()["kind"] == "database" for each in standing) and all(
            each.retract() for each in reversed(standing)
        )
    return False


def _abandon(parts: Sequence[Participant], log: CommitLog | None) -> None:
    for each in parts:
        with suppress(Exception):  # The first error is the one to tell.
            each.discard()
    if log:
        log.remove()


def _end(parts: Sequence[Participant], log: CommitLog | None, on_done: Callable[[Note], None]) -> None:
    if log:
        log.save(state="done")
        on_done(log.note)
    for each in parts:
        with suppress(Exception):  # The outputs stand, so the job has not failed.
            each.tidy()
    if log:
        log.remove()


def finish(parts: Sequence[Participant], log: CommitLog, on_done: Callable[[Note], None]) -> bool:
    """Whether the commit stands. If none of it did, it is dropped."""
    state = log.note["state"]
    if state == "begun" or (state == "prepared" and not parts[0].is_published()):
        _abandon(parts, log)
        return False
    for each in parts[1:] if state == "prepared" else ():
        try:
            if not each.is_published():
                each.begin()
                each.prepare()
                log.save(parts=[part.note() for part in parts])
                each.publish()
        finally:
            each.leave()
    _end(parts, log, on_done)
    return True
