"""Stack dumps of a worker. `faulthandler` writes one on a signal, even while native code holds the GIL."""

import asyncio
import os
import re
from contextlib import suppress

from adryad.introspection import is_adryad_file, is_user_file
from adryad.runtime.process import STACK_SIGNAL, Spawned

WRITING_SECONDS = 0.2
_FRAME = re.compile(r'  File "(.*)", line \d+ in .*')
_MACHINERY = ("/asyncio/", "/uvloop/", "/threading.py", "/concurrent/futures/", "<string>")


async def read(worker: Spawned) -> str:
    dumped = ""
    with suppress(OSError, ValueError):  # It has died meanwhile.
        start = os.fstat(worker.stacks.fileno()).st_size
        os.kill(worker.process.pid, STACK_SIGNAL)
        await asyncio.sleep(WRITING_SECONDS)
        dumped = os.pread(worker.stacks.fileno(), 1 << 20, start).decode(errors="replace")
    return _readable(dumped)


def _readable(dumped: str) -> str:
    threads = [
        [
            found
            for found in _FRAME.finditer(thread)
            if not is_adryad_file(found[1]) and not any(mark in found[1] for mark in _MACHINERY)
        ]
        for thread in reversed(dumped.split("\n\n"))  # The main thread is written last.
    ]
    # A held GIL also stops adryad's own threads, in whatever library they were.
    threads = [each for each in threads if any(is_user_file(found[1]) for found in each)] or threads
    texts = ["\n".join(found[0] for found in reversed(each)) for each in threads if each]
    return (
        "\n  and in another thread:\n".join(dict.fromkeys(texts))
        or "It is in adryad's own code, or awaiting something."
    )
