"""Checks each message that arrives over the network, before the core sees it.

The core trusts the numbers in messages, and an error halfway through one would spoil its state.
"""

import msgspec

from adryad.graph.layout import Layout
from adryad.manager.model.pool import Peer
from adryad.manager.model.state import State
from adryad.manager.refinement.soundness import can_be_refined
from adryad.wire import messages as m

MOST_WORKERS = 1 << 16  # Of one daemon.


def makes_sense(state: State, sender: Peer, message: m.Message) -> bool:
    match message:
        case m.Submit():
            return _can_follow(state, message)
        case m.Consumed() | m.Unreadable() if job := state.jobs.get(message.job):
            return 0 <= message.output < len(job.outputs)
        case m.Joined():
            offer = message.offer
            return (
                0 < offer.workers <= min(offer.memory, MOST_WORKERS)
                and bool(offer.place)
                and len(set(message.addresses)) == len(message.addresses)
                and len({claim.attempt for claim in message.claims}) == len(message.claims)
                and all(_could_be_true(claim) for claim in message.claims)
            )
        case m.Finished() if attempt := state.attempts.get(message.attempt):
            is_new = not any(part.address in state.products for part in message.parts)
            return is_new and _fits(message) and attempt.vertex.could_report(message)
        case m.WantSlots():
            return min(message.limit - 1, message.in_flight, message.allowed, message.wanted) >= 0
        case m.WantPause():
            return 0 <= message.seconds < float("inf")
        case m.WantTickets():
            return message.rate > 0 and message.count > 0
        case m.PipeOpened() if attempt := state.attempts.get(message.attempt):
            pipes = [bundle.number for bundle, _ in attempt.vertex.outputs if bundle.link.streams]
            return attempt.machine.peer == sender and message.bundle in pipes
    return True


def _can_follow(state: State, submit: m.Submit) -> bool:
    try:
        layout = Layout.decode(submit.layout)
    except ValueError, RecursionError, msgspec.DecodeError:
        return False
    kept = [each for link in layout.links for each in link.kept if each.job in state.jobs]
    return (
        layout.is_sound()
        and can_be_refined(layout)
        and (submit.window is None or submit.window > 0)
        and all(0 <= each.output < len(state.jobs[each.job].outputs) for each in kept)
    )


def _could_be_true(claim: m.Claim) -> bool:
    """Its vertex may be one that was added at run time, and that this manager has not heard of."""
    return claim.vertex >= 0 and (not claim.finished or _fits(claim.finished))


def _fits(report: m.Finished) -> bool:
    return (
        len(report.parts) == len({part.address for part in report.parts})
        and all(min(part.records, part.size) >= 0 for part in report.parts)
        and 0 <= report.seconds < float("inf")
    )
