"""Terminal output of a running job. Standard output is the job's; adryad speaks on standard error."""

import sys
from collections.abc import Callable
from contextlib import suppress

from adryad.runtime import log_relay
from adryad.wire.messages import Logged, Printed

on_broken_stdout: Callable[[], object] = lambda: None  # noqa: E731


def say(text: str) -> None:
    _write("stderr", f"adryad: {text}\n".encode(errors="backslashreplace"))


def relay(message: Printed | Logged) -> None:
    if isinstance(message, Logged):
        with suppress(Exception):  # A handler's fault is not the job's.
            log_relay.replay(message.record)
    else:
        _write(message.stream, message.text)


def _write(name: str, data: bytes) -> None:
    with suppress(OSError, ValueError, AttributeError):  # Closed, as by `| head`, or absent.
        stream = getattr(sys, name)
        encoding = getattr(stream, "encoding", None) or "utf-8"
        text = data.decode(errors="replace")
        try:
            if hasattr(stream, "buffer") and text.encode() != data:  # Not text, or cut within a character.
                stream.flush()
                stream.buffer.write(data)
            else:
                stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except BrokenPipeError:
            if name == "stdout":
                on_broken_stdout()
