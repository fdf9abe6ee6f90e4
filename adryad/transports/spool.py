"""A nameless scratch file for frames that do not fit in memory."""

import os
import tempfile
from contextlib import suppress

from adryad.transports.scratch import append_frame, explaining_full_disk, read_frame
from adryad.wire.frames import HEADER_BYTES, Frame


class Spool:
    def __init__(self, path: str) -> None:
        self.size = 0
        self._path = path
        with explaining_full_disk(path):
            self._file = tempfile.TemporaryFile(dir=os.path.dirname(path))  # noqa: SIM115

    def put(self, frame: Frame) -> int:
        """Returns the ticket that `get` takes."""
        ticket = self.size
        with explaining_full_disk(self._path):
            append_frame(self._file, frame)
            self._file.flush()
        self.size += HEADER_BYTES + frame.size
        return ticket

    def get(self, ticket: int) -> Frame:
        return read_frame(self._file.fileno(), ticket)

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported already.
            self._file.close()
