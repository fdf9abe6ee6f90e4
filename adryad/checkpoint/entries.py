"""Checkpoint entries: stores and restores a finished vertex's files, with what it depended on."""

import os
import pickle
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from adryad.checkpoint import fingerprints, opened, secrets, stamps
from adryad.checkpoint.call_log import CallLog, tell_of_reusing
from adryad.checkpoint.fingerprints import Fingerprints, OfFunction
from adryad.checkpoint.folder import MADE_IN, MANIFEST, Checkpoint, without_places
from adryad.graph.layout import FILE
from adryad.graph.model import Member
from adryad.introspection import printable
from adryad.operators.calls.policy import DeadLetterQueue, Policy, dead_letter_queue_in
from adryad.operators.interpreted import sources
from adryad.records import codec
from adryad.runtime.attempt import Attempt
from adryad.udf.capture import Captured
from adryad.udf.digests import digest_of
from adryad.udf.fingerprints import Fingerprint
from adryad.wire.messages import DeadLetters, Finished, Part, Start, files_of

# Arguments that change no record.
_FOR_SHOW = {"title", "titles", "table_name", "join_name", "provenance_depth", "is_traced_on", "demand"}


class _Kept(msgspec.Struct, omit_defaults=True):
    fingerprints: Fingerprints = msgspec.field(name="prints")
    opened: list[tuple[bytes, Any]]
    report: Finished
    parts: list[int | None]  # The checksum of each one's file, if it has one.
    drafts: dict[str, int]
    dead_letters: list[int] = msgspec.field(default=[], name="rejects")  # The checksum of each file of them.


def _what_matters(argument: Any) -> object:
    if isinstance(argument, DeadLetterQueue):
        return argument.path
    if (
        isinstance(argument, Policy) and argument.dead_letter_queue
    ):  # These decide which records are given up.
        retrying = argument.retries, argument.retry_on, argument.wait, argument.max_wait
        return argument.dead_letter_queue.path, argument.timeout, retrying
    return argument


def _as_compared(member: Member, own: dict[str, Any]) -> object:
    """Each pydantic model holds a set, whose order, and so whose bytes, differ in each run of the script."""
    if member.program.function is not sources.unpack:
        return own
    return [
        [digest_of(record) or os.urandom(8) for record in codec.decode(bytearray(batch))]
        if b"__pydantic_fields_set__" in batch
        else batch
        for _, batch in own["item"]
    ]


def stage_fingerprints(members: Sequence[Member]) -> Fingerprints:
    def essence(member: Member) -> object:
        program = member.program
        arguments = {
            name: _what_matters(value)
            for name, value in program.arguments.items()
            if name not in _FOR_SHOW or not program.stock
        }
        needs = () if member.feeds else program.needs
        return program.function, arguments, sorted(needs, key=repr), member.copies, member.feeds

    return fingerprints.of_programs(map(essence, members))


class Entry:
    def __init__(
        self,
        checkpoint: Checkpoint,
        start: Start,
        members: Sequence[Member],
        of_stage: Fingerprints,
        attempt: Attempt,
    ) -> None:
        self._start, self._attempt, self._root = start, attempt, checkpoint.folder
        self._members, self._checkpoint = members, checkpoint
        self._has_folder = os.path.exists(f"{self._root}/{MANIFEST}")
        self._uses: Counter[str] = Counter()
        indexes, items = zip(*pickle.loads(start.argument), strict=True)
        self._vertex = fingerprints.digest((indexes[0], start.share))[:16]
        self._folder = f"{checkpoint.folder}/vertices/{checkpoint.stages[start.stage]}/{self._vertex}"
        self._functions = of_stage.functions if isinstance(of_stage, OfFunction) else frozenset()
        files: dict[str, object] = {}
        self._drafts = ""
        for member, own in zip(members, items, strict=True):
            if stamps_of := getattr(member.program.function, "input_stamps", None):
                files |= stamps_of(**member.program.arguments, **own)
            self._drafts = getattr(member.program.arguments.get("to"), "drafts", "") or self._drafts
        given = [_as_compared(member, own) for member, own in zip(members, items, strict=True) if own]
        read = [
            (inlet.reading, [(part.digest, part.records) for part in inlet.channels()])
            for inlet in start.inlets
        ]
        self._fingerprints = of_stage | {
            "an input file": fingerprints.digest(files),
            "its input": fingerprints.digest((read, Fingerprint(given).of_value())),
            "the number of partitions": fingerprints.digest(
                ([each.ports for each in start.outlets], start.buckets)
            ),
        }
        pipes = any(not part.address for inlet in start.inlets for part in inlet.channels())
        self._can_keep = (
            not pipes and all(each.transport == FILE for each in start.outlets) and "://" not in self._drafts
        )
        self.why = ""  # It could not be reused.

    def call_log(self, function: Captured, label: str, plain_kind: str) -> CallLog | None:
        """What is logged for a call depends on the step that makes it, so that is part of its name."""
        uses = {
            (arguments.get("kind"), arguments.get("format") if arguments.get("kind") == "map_batches" else "")
            for arguments in (member.program.arguments for member in self._members)
            if "policy" in arguments and arguments.get("function") == function
        }
        if not self._has_folder or not (plain_kind or len(uses) == 1):
            return None
        # `map` and `flat_map` log the same with keywords as without, so adding `retries=` loses nothing.
        use = (plain_kind, "" if plain_kind in ("map", "flat_map") else "plain") if plain_kind else uses.pop()
        self._uses[folder := f"{self._root}/calls/{label}/{self._vertex}-{fingerprints.digest(use)[:8]}"] += 1
        log = CallLog(self._checkpoint, f"{folder}-{self._uses[folder]}", function)
        self._attempt.cleanup.callback(log.close)
        self.why = self.why or log.why
        return log

    def restore(self) -> Finished | None:
        if not self._has_folder:
            self._can_keep, self.why = False, f"{os.uname().nodename} cannot see {self._root}"
        if not self._can_keep or not os.path.exists(f"{self._folder}/entry"):
            return None
        try:
            with open(f"{self._folder}/entry", "rb") as file:
                checksum, body = file.read(8), file.read()
            if checksum != xxhash.xxh3_64_digest(body):
                raise ValueError
            kept = msgspec.msgpack.decode(body, type=_Kept)
            run, salt = int(kept.fingerprints.pop(MADE_IN, 0)), self._checkpoint.name
            changed = fingerprints.first_difference(kept.fingerprints, self._fingerprints, salt)
            read = {os.fsdecode(path): then for path, then in kept.opened}
            if changed := changed or stamps.first_changed(read, salt):
                self.why = f"{changed} has changed"
                return None
            report = self._bring_back(kept)
            tell_of_reusing(self._checkpoint, run)
            return report
        except OSError, ValueError, msgspec.DecodeError:
            self.why = "its entry is damaged"
            return None

    def _bring_back(self, kept: _Kept) -> Finished:
        addresses = [f"{self._attempt.scratch.prefix}{outlet.bundle}-" for outlet in self._start.outlets]
        files = [
            (str(place), path, checksum)
            for place, (path, checksum) in enumerate(zip(addresses, kept.parts, strict=True))
        ]
        files += [(name, f"{self._drafts}/{name}", checksum) for name, checksum in kept.drafts.items()]
        for place, checksum in enumerate(kept.dead_letters):
            files.append(
                (f"rejects-{place}", path := f"{self._attempt.scratch.prefix}rejects-{place}", checksum)
            )
            if isinstance(lines := kept.report.dead_letters[place].lines, Part):
                kept.report.dead_letters[place].lines = replace(lines, address=path)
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
            dead_letters=list(map(self._as_now_asked, kept.report.dead_letters)),
            reused=True,
            recomputed="",
        )

    def _as_now_asked(self, letters: DeadLetters) -> DeadLetters:
        """Since they were set aside, the step may have moved to another line, or been given another limit."""
        moved = letters
        for arguments in (member.program.arguments for member in self._members if member.program.stock):
            queue = dead_letter_queue_in(arguments)
            title = printable(arguments.get("title", ""))
            if queue and (queue.path, without_places(title)) == (letters.path, without_places(letters.step)):
                if title == letters.step:
                    return replace(letters, limit=queue.limit)
                moved = replace(letters, step=title, limit=queue.limit)
        return moved

    def keep(self, report: Finished, drafts: list[str] | None) -> Finished:
        # Readers are then made again whenever this is, as the classes of its records may have changed.
        self._fingerprints = secrets.sealed(self._fingerprints, self._checkpoint.name)
        salt = int(fingerprints.digest(self._fingerprints)[:15], 16)
        report = replace(
            report,
            parts=[replace(part, digest=hash((part.digest, salt))) for part in report.parts],
            recomputed=self.why,
        )
        if self._can_keep and drafts is not None:
            try:
                self._write(report, drafts)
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
        read = secrets.sealed(opened.by_attempt(self._functions), self._checkpoint.name)
        files = [(os.fsencode(path), stamp) for path, stamp in read.items()]
        self._fingerprints[MADE_IN] = str(self._checkpoint.run)
        checksums = {name: kept(f"{self._drafts}/{name}", name) for name in drafts}
        dead_letters = [
            kept(each.address, f"rejects-{n}") for n, each in enumerate(files_of(report.dead_letters))
        ]
        body = msgspec.msgpack.encode(
            _Kept(self._fingerprints, files, report, parts, checksums, dead_letters)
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
        shutil.copy2(source, target)  # With its time, by which a later job knows an output that it reads.


def _checksum(path: str) -> int:
    checksum, buffer = xxhash.xxh3_64(), memoryview(bytearray(1 << 18))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum.update(buffer[:size])
    return checksum.intdigest()
