"""Dead letters: failed records, written to scratch. The script collects those of winning attempts."""

import dataclasses
import json
import os
import traceback
from collections import Counter
from typing import Any

from adryad.errors import DataError
from adryad.graph.layout import FILE
from adryad.introspection import printable
from adryad.operators.calls.policy import DeadLetterQueue
from adryad.runtime.attempt import current, local
from adryad.runtime.provenance import Origin
from adryad.runtime.side_outputs import SideOutputs
from adryad.transports.file import FileWriter
from adryad.wire.frames import Frame
from adryad.wire.messages import DeadLetters, Part

FRAME_BYTES = 256 << 10  # Of whole lines, before they are compressed.


def shown(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__} that cannot be shown>"


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else shown(value)


class DeadLetterFile:
    def __init__(self, queue: DeadLetterQueue, step: str, path: str) -> None:
        self._summary = DeadLetters(queue.path, step, queue.limit)
        self._file = FileWriter(path, 1)
        self._unwritten = bytearray()
        self._size = 0
        self._failed = 0
        self._waiting: Counter[bytes] = Counter()  # Lines whose turn to be kept has not come.
        self.is_over_limit = False

    def line_for(self, record: Any, error: Exception, origin: Origin | None) -> bytes:
        summary = self._summary
        line = origin.line + origin.lines_before() if origin and origin.line is not None else None
        reason = "".join(traceback.format_exception_only(error)).strip()
        entry = {
            "record": record,
            "step": summary.step,
            "error": reason,
            "source": origin and {"file": origin.file, "line": line},
        }
        try:
            text = json.dumps(entry, default=_plain)
        except Exception:
            text = json.dumps(entry | {"record": shown(record)})
        self._failed += 1
        self._waiting[made := f"{text}\n".encode()] += 1
        where = f" ({origin.file}, line {line})" if origin and line else ""
        summary.last = printable(f"{shown(record):.200}{where}: {reason:.500}")
        if summary.limit is not None and self._failed > summary.limit:
            self.is_over_limit = True
            self.keep(b"".join(self._waiting.elements()))
            raise DataError(summary.too_many()) from error
        return made

    def keep(self, lines: bytes) -> None:
        for line in lines.splitlines(keepends=True):
            self._unwritten += line
            if len(self._unwritten) >= FRAME_BYTES:
                self._flush()
            self._summary.count += 1
            self._waiting[line] -= 1
            if not self._waiting[line]:
                del self._waiting[line]

    def _flush(self) -> None:
        if self._unwritten:
            self._file.put((0,), frame := Frame(self._unwritten.count(b"\n"), [self._unwritten]).compress())
            self._size += frame.size
            self._unwritten.clear()

    def finish(self) -> DeadLetters:
        self._flush()
        self._file.complete()
        path = self._file.address
        if self.is_over_limit:  # The attempt fails, and files that start with its name are then deleted.
            folder, name = os.path.split(path)
            os.rename(path, path := f"{folder}/too-many-{name}")
        if self._summary.count:
            self._summary.lines = Part(FILE, path, self._summary.count, self._size)
        else:
            os.remove(path)
        return self._summary

    def close(self) -> None:
        self._file.close()


class _Files(dict[DeadLetterQueue, DeadLetterFile]):
    """The attempt's files of dead letters."""


def file_for(queue: DeadLetterQueue, step: str) -> DeadLetterFile:
    if queue not in (files := local(_Files)):
        files[queue] = DeadLetterFile(
            queue, printable(step), f"{current().scratch.prefix}dead-letters-{len(files)}"
        )
        local(SideOutputs).dead_letters.append(files[queue])
    return files[queue]


def add(queue: DeadLetterQueue, step: str, record: Any, error: Exception, origin: Origin | None) -> None:
    (found := file_for(queue, step)).keep(found.line_for(record, error, origin))
