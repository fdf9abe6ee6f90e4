"""Excluding daemons on failure: one that keeps failing is set aside, for longer each time."""

from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Attempt, Gang

MOST_STRIKES = 3
FIRST_SECONDS_ASIDE = 60
MOST_SECONDS_ASIDE = 3600


def note_success(state: State, gang: Gang, attempts: list[Attempt]) -> None:
    """A failure counts against a daemon only once the same code has worked elsewhere."""
    winners = [attempt.machine for attempt in attempts]
    for machine in winners:
        machine.strikes = max(0, machine.strikes - 1)
    if gang.avoid:
        for machine in dict.fromkeys(gang.avoid) if gang.won_on is None else ():
            if machine not in winners:
                strike(state, machine, "vertices fail there that work elsewhere")
        gang.avoid = ()
    gang.failures = gang.mishaps = 0


def strike(state: State, machine: Machine, why: str) -> None:
    machine.strikes += 1
    if machine.strikes >= MOST_STRIKES and machine.is_usable and len(state.pool.usable) > 1:
        seconds = min(MOST_SECONDS_ASIDE, FIRST_SECONDS_ASIDE << min(machine.times_aside, 8))
        machine.aside_until, machine.strikes = state.now + seconds, 0
        machine.times_aside += 1
        state.pool.refresh(machine)
        state.tally["set aside"] += 1
        for job in state.active:
            state.say_once(job, f"the daemon on {machine} is set aside for {seconds} s: {why}")


def bring_back(state: State, machine: Machine) -> None:
    machine.aside_until = None
    state.tally["brought back"] += 1
    state.pool.refresh(machine)
