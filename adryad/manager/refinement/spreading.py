"""Broadcast trees: daemons relay a big broadcast, so that none has to send it more than twice."""

from adryad.manager.model.pool import Machine
from adryad.manager.model.tasks import Bundle

LEAST_BYTES = 4 << 20
FAN_OUT = 2


def relay_for(bundle: Bundle, machine: Machine) -> str:
    """The daemon to fetch it from, if not from those that wrote it. It was given a reader before this one."""
    if bundle.link.spans or not machine.offer.place or bundle.size < LEAST_BYTES:
        return ""
    bundle.spread = bundle.spread or {}
    if machine not in bundle.spread:
        place = len(bundle.spread) // FAN_OUT - 1
        bundle.spread[machine] = relay = list(bundle.spread)[place] if place >= 0 else None
        if relay:
            bundle.job.refinements[f"{bundle.targets[0].stage.name}: broadcast passed on by a daemon"] += 1
    relay = bundle.spread[machine]
    return relay.offer.place if relay and not relay.draining else ""
