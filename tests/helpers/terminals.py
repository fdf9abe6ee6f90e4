"""A command whose controlling terminal is a pseudo-terminal, and the screen that it draws there."""

import os
import re
import select
import termios
import time
from contextlib import contextmanager, suppress

import pyte
from support import PATIENCE, started


class Terminal:
    def __init__(self, descriptor, process, columns, height):
        self.process, self._descriptor = process, descriptor
        self.received = b""
        self._screen = pyte.HistoryScreen(columns, height, history=1000)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def lines(self):
        """With those that have scrolled off, and without the empty ones at the end."""
        columns = range(self._screen.columns)
        gone = ["".join(row[each].data for each in columns) for row in self._screen.history.top]
        return "\n".join(each.rstrip() for each in gone + self._screen.display).rstrip().splitlines()

    def _read(self):
        with suppress(OSError):
            if select.select([self._descriptor], [], [], 0.02)[0]:
                self._stream.feed(data := os.read(self._descriptor, 1 << 16))
                self.received += data
                return True
        return False

    def _read_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            has_ended = self.process.poll() is not None
            has_read = self._read()
            if found := condition(has_ended and not has_read):
                return found
            assert (has_read or not has_ended) and time.monotonic() < deadline, "\n".join(self.lines)

    def wait_for(self, pattern):
        return self._read_until(lambda _: re.search(pattern, "\n".join(self.lines), re.MULTILINE))

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def finish(self, status=0):
        self._read_until(lambda is_over: is_over)
        assert self.process.returncode == status, "\n".join(self.lines)
        return self.lines


@contextmanager
def in_terminal(folder, *command, columns=140, height=24, pipes_stdout=False, env=None):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (height, columns))
    # The first terminal that a session's leader opens becomes its own.
    shell = f'exec "$@" <>{os.ttyname(theirs)} 2>&0 {"" if pipes_stdout else ">&0"}'
    variables = {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | (env or {})
    try:
        with started(folder, "sh", "-c", shell, "sh", *command, env=variables) as process:
            yield Terminal(ours, process, columns, height)
    finally:
        os.close(ours)
        os.close(theirs)
