"""Records that an attempt sets aside. They go with its report, so only a winning attempt's count."""

import dataclasses
import json
import traceback
from collections import Counter
from typing import Any

import zstandard

from adryad.errors import DataError
from adryad.udf.functions import printable
from adryad.vertex.attempt import current
from adryad.vertex.calls.policy import Bin
from adryad.vertex.calls.trails import Origin
from adryad.wire.messages import Rejects

MOST_BYTES = 256 << 20  # For one step of one vertex, compressed.


def shown(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__} that cannot be shown>"


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else shown(value)


class Pile:
    def __init__(self, bin: Bin, step: str) -> None:
        self._rejects = Rejects(bin.path, step, bin.limit)
        self._compressor = zstandard.ZstdCompressor(1).compressobj()
        self._packed = bytearray()
        self._failed = 0
        self._waiting: Counter[bytes] = Counter()  # Lines whose turn to be kept has not come.
        self.is_over_limit = False

    def line_for(self, record: Any, error: Exception, origin: Origin | None) -> bytes:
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
        except Exception:
            text = json.dumps(entry | {"record": shown(record)})
        self._failed += 1
        self._waiting[made := f"{text}\n".encode()] += 1
        where = f" ({origin.file}, line {line})" if origin and line else ""
        rejects.last = printable(f"{shown(record):.200}{where}: {reason:.500}")
        if rejects.limit is not None and self._failed > rejects.limit:
            self.is_over_limit = True
            self.keep(b"".join(self._waiting.elements()))
            raise DataError(rejects.too_many()) from error
        if len(self._packed) > MOST_BYTES:
            raise DataError(
                f"over {MOST_BYTES >> 20} MiB of one partition's records have failed; the last was "
                f"{rejects.last}"
            ) from error
        return made

    def keep(self, lines: bytes) -> None:
        self._packed += self._compressor.compress(lines)
        for line in lines.splitlines(keepends=True):
            self._rejects.count += 1
            self._waiting[line] -= 1
            if not self._waiting[line]:
                del self._waiting[line]

    def finish(self) -> Rejects:
        self._rejects.lines = bytes(self._packed + self._compressor.flush())
        return self._rejects


def pile(bin: Bin, step: str) -> Pile:
    piles: dict[Bin, Pile] = current().piles
    return piles.get(bin) or piles.setdefault(bin, Pile(bin, printable(step)))


def add(bin: Bin, step: str, record: Any, error: Exception, origin: Origin | None) -> None:
    (found := pile(bin, step)).keep(found.line_for(record, error, origin))
