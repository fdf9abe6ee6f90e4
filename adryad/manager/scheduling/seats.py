"""Scheduling GPUs, and seats: the few worker processes that a step may ever run in."""

from adryad.manager.model.pool import Machine
from adryad.manager.model.tasks import Gang
from adryad.wire.messages import Start


def _running(claims: dict[int, int], machine: Machine) -> int:
    for attempt in claims.keys() - machine.busy:
        del claims[attempt]
    return sum(claims.values())


def has_room(gang: Gang, machine: Machine) -> bool:
    placing = gang.members[0].task.placing
    if not placing or not (placing.seat or placing.gpus):
        return True
    if placing.gpus + _running(machine.gpus_in_use, machine) > machine.offer.gpus:
        return False
    seats = gang.job.seats.setdefault(placing.seat, {})
    for other, (_, claims) in list(seats.items()):
        has_left = other.has_left or (
            not _running(claims, other) and (not other.is_usable or other in gang.avoid)
        )
        if has_left and other is not machine:
            del seats[other]
    count, claims = seats.get(machine, (0, {}))
    return (
        not placing.seat
        or _running(claims, machine) < count
        or sum(each for each, _ in seats.values()) < placing.seats
    )


def take(gang: Gang, machine: Machine, start: Start) -> None:
    if not (placing := gang.job.vertices[start.vertex].task.placing):
        return
    if placing.gpus:
        start.gpus = machine.gpus_in_use[start.attempt] = placing.gpus
    if placing.seat:
        seats = gang.job.seats.setdefault(placing.seat, {})
        count, claims = seats.get(machine, (0, {}))
        claims[start.attempt] = 1
        start.seat, start.seats = placing.seat, max(count, _running(claims, machine))
        seats[machine] = start.seats, claims
