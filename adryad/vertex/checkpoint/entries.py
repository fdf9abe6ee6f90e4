"""A finished vertex in the checkpoint: its report, its files and their checksums, and what it depended on."""

import os
import pickle
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from adryad.graph.layout import FILE
from adryad.graph.model import Member
from adryad.records.capture import Captured
from adryad.records.fingerprints import Fingerprint
from adryad.vertex.attempt import Attempt
from adryad.vertex.checkpoint import opened, prints
from adryad.vertex.checkpoint.call_log import CallLog
from adryad.vertex.checkpoint.folder import MANIFEST, Checkpoint
from adryad.vertex.checkpoint.prints import Prints
from adryad.wire.messages import Finished, Start

_FOR_SHOW = {
    "title",
    "titles",
    "table_name",
    "join_name",
    "trail",
    "is_traced_on",
    "demand",
}  # Arguments that change no record.


class _Kept(msgspec.Struct):
    prints: Prints
    opened: list[tuple[bytes, Any]]
    report: Finished
    parts: list[int | None]  # The checksum of each one's file, if it has one.
    drafts: dict[str, int]


def stage_prints(members: Sequence[Member]) -> Prints:
    def essence(member: Member) -> object:
        program = member.program
        arguments = {
            name: value
            for name, value in program.arguments.items()
            if name not in _FOR_SHOW or not program.stock
        }
        needs = () if member.feeds else program.needs
        return program.function, arguments, sorted(needs, key=repr), member.copies, member.feeds

    return prints.of_programs(map(essence, members))


class Entry:
    def __init__(
        self,
        checkpoint: Checkpoint,
        start: Start,
        members: Sequence[Member],
        of_stage: Prints,
        attempt: Attempt,
    ) -> None:
        self._start, self._attempt, self._root = start, attempt, checkpoint.folder
        indexes, items = zip(*pickle.loads(start.argument), strict=True)
        self._vertex = prints.digest((indexes[0], start.share))[:16]
        self._folder = f"{checkpoint.folder}/vertices/{checkpoint.stages[start.stage]}/{self._vertex}"
        files: dict[str, object] = {}
        self._drafts = ""
        for member, own in zip(members, items, strict=True):
            if stamps := getattr(member.program.function, "input_stamps", None):
                files |= stamps(**member.program.arguments, **own)
            self._drafts = getattr(member.program.arguments.get("to"), "drafts", "") or self._drafts
        read = [[(part.digest, part.records) for part in inlet.channels()] for inlet in start.inlets]
        self._prints = of_stage | {
            "an input file": prints.digest(files),
            "its input": prints.digest((read, Fingerprint([each for each in items if each]).of_value())),
            "the number of partitions": prints.digest(
                ([each.ports for each in start.outlets], start.buckets)
            ),
        }
        pipes = any(not part.address for inlet in start.inlets for part in inlet.channels())
        self._can_keep = (
            not pipes and all(each.transport == FILE for each in start.outlets) and "://" not in self._drafts
        )
        self.why = ""  # It could not be reused.
        opened.watch(
            [checkpoint.folder, os.path.dirname(attempt.path), *filter(None, [self._drafts])], set(files)
        )

    def call_log(self, function: Captured, label: str) -> CallLog:
        log = CallLog(f"{self._root}/calls/{label}/{self._vertex}", prints.of_capture(function))
        self._attempt.cleanup.callback(log.close)
        self.why = self.why or log.why
        return log

    def restore(self) -> Finished | None:
        if not os.path.exists(f"{self._root}/{MANIFEST}"):
            self._can_keep, self.why = False, f"{self._attempt.host} cannot see {self._root}"
        if not self._can_keep or not os.path.exists(f"{self._folder}/entry"):
            return None
        try:
            with open(f"{self._folder}/entry", "rb") as file:
                checksum, body = file.read(8), file.read()
            if checksum != xxhash.xxh3_64_digest(body):
                raise ValueError
            kept = msgspec.msgpack.decode(body, type=_Kept)
            changed = prints.first_difference(kept.prints, self._prints) or opened.first_changed(
                {os.fsdecode(path): then for path, then in kept.opened}
            )
            if changed:
                self.why = f"{changed} has changed"
                return None
            return self._bring_back(kept)
        except (OSError, ValueError, msgspec.DecodeError):
            self.why = "its entry is damaged"
            return None

    def _bring_back(self, kept: _Kept) -> Finished:
        addresses = [f"{self._attempt.path}{outlet.bundle}-" for outlet in self._start.outlets]
        files = [
            (str(place), path, checksum)
            for place, (path, checksum) in enumerate(zip(addresses, kept.parts, strict=True))
        ]
        files += [(name, f"{self._drafts}/{name}", checksum) for name, checksum in kept.drafts.items()]
        files = [each for each in files if each[2] is not None]
        if any(_checksum(f"{self._folder}/{name}") != checksum for name, _, checksum in files):
            raise ValueError
        for name, path, _ in files:
            with suppress(FileExistsError):  # A draft that an earlier attempt brought back.
                _link_or_copy(f"{self._folder}/{name}", path)
        parts = [
            replace(part, address=address) for part, address in zip(kept.report.parts, addresses, strict=True)
        ]
        return replace(
            kept.report,
            attempt=self._start.attempt,
            parts=parts,
            spilled_bytes=0,
            remote_bytes=0,
            reused=True,
            recomputed="",
        )

    def keep(self, report: Finished) -> Finished:
        # Readers are then made again whenever this is, as the classes of its records may have changed.
        salt = int(prints.digest(self._prints)[:15], 16)
        report = replace(
            report,
            parts=[replace(part, digest=hash((part.digest, salt))) for part in report.parts],
            recomputed=self.why,
        )
        if self._can_keep and self._attempt.drafts is not None:
            try:
                self._write(report, self._attempt.drafts)
            except OSError as error:
                report.recomputed = f"it cannot be kept in {self._root}: {error.strerror}"
        return report

    def _write(self, report: Finished, drafts: list[str]) -> None:
        """Nothing is synced: what a power cut damages fails its checksum, and is made again."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os.makedirs(self._folder, exist_ok=True)

        def kept(path: str, name: str) -> int:
            _link_or_copy(path, f"{self._folder}/{name}")
            return _checksum(path)

        parts = [
            kept(part.address, str(place)) if part.records else None
            for place, part in enumerate(report.parts)
        ]
        files = [(os.fsencode(path), stamp) for path, stamp in opened.so_far().items()]
        body = msgspec.msgpack.encode(
            _Kept(
                self._prints,
                files,
                report,
                parts,
                {name: kept(f"{self._drafts}/{name}", name) for name in drafts},
            )
        )
        with open(f"{self._folder}/new", "wb") as file:
            file.write(xxhash.xxh3_64_digest(body) + body)
        os.rename(f"{self._folder}/new", f"{self._folder}/entry")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # Another disk.
        shutil.copyfile(source, target)


def _checksum(path: str) -> int:
    checksum, buffer = xxhash.xxh3_64(), memoryview(bytearray(1 << 18))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum.update(buffer[:size])
    return checksum.intdigest()
