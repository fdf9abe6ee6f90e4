"""An attempt's link to the manager, through its daemon: reports, questions, and the pauses of steps."""

import asyncio
import time
from collections.abc import Callable

from adryad.introspection import printable
from adryad.wire.messages import Message, Pause, Remark, Slots, Tickets, WantPause, WantSlots, WantTickets

_ANSWER_SECONDS = 1.0
_ANSWER_TO = {WantSlots: Slots, WantTickets: Tickets, WantPause: Pause}


class Link:
    def __init__(self, attempt: int, report: Callable[[Message], None]) -> None:
        self.attempt = attempt  # Its number in messages.
        self.report = report
        self._questions: dict[tuple[type, str], asyncio.Future[Message]] = {}
        self._paused_until: dict[str, float] = {}  # By step.

    def remark(self, text: str) -> None:
        """Show the user a line of text."""
        self.report(Remark(self.attempt, printable(text)))

    async def ask(self, question: WantSlots | WantTickets | WantPause) -> Message | None:
        """The manager's answer, unless it is slow to come."""
        answer = asyncio.get_running_loop().create_future()
        self._questions[_ANSWER_TO[type(question)], question.step] = answer
        self.report(question)
        await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
        return answer.result() if answer.done() else None

    def receive(self, answer: Slots | Tickets | Pause) -> None:
        if isinstance(answer, Pause):
            self._hold(answer.step, answer.seconds)
        if answer.attempt == self.attempt and (
            waiting := self._questions.pop((type(answer), answer.step), None)
        ):
            waiting.set_result(answer)

    def pause(self, step: str, seconds: float) -> None:
        """Pause a step's calls, here and on every other worker."""
        self._hold(step, seconds)
        self.report(WantPause(self.attempt, step, seconds))

    def _hold(self, step: str, seconds: float) -> None:
        self._paused_until[step] = max(self._paused_until.get(step, 0.0), time.monotonic() + seconds)

    def pause_left(self, step: str) -> float:
        until = self._paused_until.get(step)
        return max(0.0, until - time.monotonic()) if until else 0.0
