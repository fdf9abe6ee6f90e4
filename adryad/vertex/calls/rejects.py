"""Records that an attempt sets aside. They go with its report, so only a winning attempt's count."""

import dataclasses
import json
import traceback
from typing import Any

import zstandard

from adryad.errors import DataError
from adryad.records.functions import printable
from adryad.vertex.attempt import current
from adryad.vertex.calls.policy import Bin
from adryad.vertex.calls.trails import Origin
from adryad.wire.messages import Rejects

MOST_BYTES = 256 << 20  # For one step of one vertex, compressed.


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else repr(value)


class Pile:
    def __init__(self, bin: Bin, step: str) -> None:
        self._rejects = Rejects(bin.path, step, bin.limit)
        self._compressor = zstandard.ZstdCompressor(1).compressobj()
        self._packed = bytearray()

    def add(self, record: Any, error: Exception, origin: Origin | None) -> None:
        rejects = self._rejects
        line = origin.line + origin.lines_before() if origin and origin.line is not None else None
        reason = "".join(traceback.format_exception_only(error)).strip()
        entry = {
            "record": record,
            "step": rejects.step,
            "error": reason,
            "source": origin and {"file": origin.file, "line": line},
        }
        try:
            text = json.dumps(entry, default=_plain)
        except (TypeError, ValueError, RecursionError):
            text = json.dumps(entry | {"record": repr(record)})
        self._packed += self._compressor.compress(f"{text}\n".encode())
        rejects.count += 1
        rejects.last = printable(
            f"{record!r:.200}{f' ({origin.file}, line {line})' if origin and line else ''}: {reason:.500}"
        )
        if rejects.limit is not None and rejects.count > rejects.limit:
            raise DataError(rejects.too_many()) from error
        if len(self._packed) > MOST_BYTES:
            raise DataError(
                f"over {MOST_BYTES >> 20} MiB of one partition's records have failed; the last was "
                f"{rejects.last}"
            ) from error

    def finish(self) -> Rejects:
        self._rejects.lines = bytes(self._packed + self._compressor.flush())
        return self._rejects


def add(bin: Bin, step: str, record: Any, error: Exception, origin: Origin | None) -> None:
    piles = current().piles
    (piles.get(bin) or piles.setdefault(bin, Pile(bin, printable(step)))).add(record, error, origin)
