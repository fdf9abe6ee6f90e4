"""Compresses frames while the medium is slower than zstandard, and only while that pays."""

import time

from adryad.wire.frames import Frame

ZSTD_BYTES_PER_SECOND = 200e6  # A cautious figure for level 1 on one core, until it has been measured.
WINDOW_BYTES = 32 << 20  # Long enough that one hiccup of the disk decides nothing.


class Compression:
    def __init__(self, window: int = WINDOW_BYTES) -> None:
        self._window = window
        self._active = False
        self._saved_share = 0.5
        self._cost_per_byte = 1 / ZSTD_BYTES_PER_SECOND
        self._reset()

    def _reset(self) -> None:
        self._raw = self._written = 0
        self._compressing = self._writing = 0.0

    def prepare(self, frame: Frame) -> Frame:
        self._raw += frame.size
        if not self._active or frame.compressed:
            return frame
        began = time.perf_counter()
        packed = frame.compress()
        self._compressing += time.perf_counter() - began
        return packed if packed.size < frame.size else frame

    def wrote(self, size: int, seconds: float) -> None:
        self._written += size
        self._writing += seconds
        if self._raw >= self._window:
            if self._active:
                self._saved_share = 1 - self._written / self._raw
                self._cost_per_byte = self._compressing / self._raw
            self._active = self._saved_share * self._writing / max(1, self._written) > self._cost_per_byte
            self._reset()
