"""Running attempts in this very process, where a debugger can reach them: `--debug` and `adryad replay`."""

import asyncio
import os
import threading
from collections.abc import Callable
from types import TracebackType

import uvloop

from adryad.introspection import is_user_file
from adryad.runtime import process, resources
from adryad.runtime.diagnostics import failure
from adryad.settings import Settings
from adryad.vertex.worker import Worker
from adryad.wire.messages import (
    Failure,
    Furnished,
    Load,
    Message,
    Release,
    Start,
    Trust,
    Watched,
    WorkerCommand,
)


def post_mortem(error: BaseException, described: Failure) -> None:
    """The debugger, in the innermost of the user's own frames."""
    import pdb

    traces, trace = [], error.__traceback__
    while trace:
        traces.append(trace)
        trace = trace.tb_next
    own = [each for each in traces if _is_users(each.tb_frame.f_code.co_filename)]
    shown = None
    for each in reversed(own or traces):
        shown = TracebackType(shown, each.tb_frame, each.tb_lasti, each.tb_lineno)
    print(described.in_brief())
    if shown:
        pdb.post_mortem(shown)


def _is_users(path: str) -> bool:
    return is_user_file(path) and not path.startswith("uvloop")


class OwnThread:
    """Stands for a daemon's `Supervisor`, with one worker on a thread of the script."""

    def __init__(self, settings: Settings, scratch: str, send: Callable[[Message], None]) -> None:
        self._code: dict[int, Load] = {}
        self.trust: Trust | None = None
        self._loaded: set[int] = set()
        home = asyncio.get_running_loop()

        def report(message: Message) -> None:
            if not isinstance(message, (Furnished, Watched)):
                home.call_soon_threadsafe(send, message)

        process.data, process.is_in_script = settings.data, True
        failure.on_error = post_mortem if os.isatty(0) else None
        self._loop = uvloop.new_event_loop()
        self._worker = Worker(report, scratch, settings.memory)
        self._serving = self._loop.create_task(self._worker.serve())
        threading.Thread(target=self._loop.run_forever, name="adryad-worker", daemon=True).start()

    def receive(self, message: WorkerCommand) -> None:
        match message:
            case Load():
                self._code[message.job] = message
                return
            case Release():
                self._code.pop(message.job, None)
                self._loaded.discard(message.job)
            case Start() if message.job not in self._loaded:
                self._loaded.add(message.job)
                self._loop.call_soon_threadsafe(self._worker.receive, self._code[message.job])
        self._loop.call_soon_threadsafe(self._worker.receive, message)

    def process_ids(self) -> list[int]:
        return [os.getpid()]

    async def stack_of(self, attempt: int) -> str:
        return "It is in the script's own process."

    async def stop_workers(self) -> None:
        async def stop() -> None:
            self._serving.cancel()
            await resources.clean_up()
            self._loop.call_soon(self._loop.call_soon, self._loop.stop)

        await asyncio.wait(
            [asyncio.wrap_future(asyncio.run_coroutine_threadsafe(stop(), self._loop))], timeout=1
        )
        process.is_in_script, failure.on_error = False, None

    def dismiss_janitor(self) -> None:
        pass
