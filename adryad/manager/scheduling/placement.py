"""Placement: which gang runs next, and where. It waits a while for locality, and avoids past failures."""

from collections.abc import Iterable, Iterator

from adryad.manager.model.job import Job
from adryad.manager.model.pool import LEVELS, Machine, Nearness, Pool
from adryad.manager.model.tasks import Gang
from adryad.manager.refinement import trees
from adryad.manager.scheduling import seats

QUICK_SECONDS = 0.01
QUEUE_DEPTH = 8
NETWORK_BYTES_PER_SECOND = 100e6  # A gang waits for its input's daemon about as long as a fetch would take.
SHORTEST_WAIT, LONGEST_WAIT = 0.005, 3.0

Match = tuple[Gang, list[Machine]]  # With no machines, the gang must wait.


def enqueue(gang: Gang, pool: Pool, now: float) -> None:
    placing = gang.members[0].task.placing
    homes: list[Machine] = []
    by_position = False
    if len(pool.machines) > 1:
        gang.size = sum([vertex.input_bytes() for vertex in gang.members])
        homes = _holders_of_most(gang)
        if (
            not homes
            and (first := next(gang.products(), None))
            and (home := trees.home_by_position(first, pool))
        ):
            homes, by_position = [home], True
    if placing and placing.disks:
        homes, by_position = (
            [machine for disk in placing.disks for machine in pool.by_disk.get(disk, ())],
            False,
        )
    nearness: Nearness = ()
    if homes and len(gang.members) == 1:
        nearness = tuple(
            tuple(dict.fromkeys([home.nearness[level][0] for home in homes])) for level in range(LEVELS)
        )
    if bound := bool(placing and placing.only_there):
        nearness = (placing.disks if placing else (),)
    wait = min(LONGEST_WAIT, gang.size / NETWORK_BYTES_PER_SECOND) if nearness and not by_position else 0
    gang.earliest, gang.locality_wait = now, wait if wait > SHORTEST_WAIT else 0
    restricted = len(gang.members) == 1 and bool(
        gang.avoid or (placing and (placing.apart is not None or placing.seat or placing.gpus))
    )
    gang.job.ready.add(gang, nearness, restricted=restricted, only_there=bound and len(gang.members) == 1)


def _holders_of_most(gang: Gang) -> list[Machine]:
    if gang.promised:
        return [gang.promised]
    held: dict[Machine, int] = {}
    for bundle in gang.stored_inputs():
        # Of a shuffle or a broadcast, all readers would pick the same daemon, so those do not count.
        if bundle.link.kind == "direct" or len(bundle.targets) == 1:
            for machine, size in bundle.sizes().items():
                held[machine] = held.get(machine, 0) + size
    most = max(held.values(), default=0)
    return [machine for machine, size in held.items() if size == most and not machine.slow]


def in_fair_order(jobs: Iterable[Job]) -> list[Job]:
    """The client with the fewest attempts running goes first; then its job with the fewest, or its oldest."""
    return sorted([job for job in jobs if job.ready.count], key=lambda job: (job.client.running, job.running))


def may_run(gang: Gang, machines: Iterable[Machine], *, soon: bool = False) -> Iterator[Machine]:
    """With `soon`, also those that have yet to say whether they have the job's packages."""
    placing, barred = gang.members[0].task.placing, gang.job.barred
    if placing and placing.gpus:
        machines = [each for each in machines if each.offer.gpus >= placing.gpus]
    disks = placing.disks if placing and placing.only_there else None
    return (
        each
        for each in machines
        if (each not in barred or (soon and not barred[each])) and (disks is None or each.offer.disk in disks)
    )


def best_of(machines: Iterable[Machine]) -> Machine | None:
    slow = None
    for machine in machines:
        if not machine.slow:
            return machine
        slow = slow or machine
    return slow


def match(job: Job, pool: Pool, now: float) -> Match | None:
    ready = job.ready
    for gang in ready.restricted if pool.idle else ():
        if machine := _for_choosy(gang, pool):
            return gang, [machine]
    head = ready.first(ready.anywhere)
    if head and len(head.members) > 1:
        return head, _for_gang(head, pool)
    for level, (heaps, idle) in enumerate(zip(ready.near, pool.idle_near, strict=True)):
        for name in [
            name for name in (heaps if len(heaps) < len(idle) else idle) if name in heaps and name in idle
        ]:
            if not (near := ready.first(heaps[name])):
                del heaps[name]
            elif now >= near.earliest + near.locality_wait * level / LEVELS and (
                machine := best_of(may_run(near, idle[name]))
            ):
                return near, [machine]
    if head and now >= head.earliest + head.locality_wait:
        machine = best_of(may_run(head, pool.idle)) or _to_queue_on(head, pool)
        return (head, [machine]) if machine else None
    return None


def _for_choosy(gang: Gang, pool: Pool) -> Machine | None:
    """An idle machine that is as good as any, even of those that are busy."""
    vertex = gang.members[0]
    siblings = gang.job.apart.get(vertex.task.placing.apart, ()) if vertex.task.placing else ()  # type: ignore[arg-type]
    taken = [
        other.offer for each in siblings if each is not vertex and (other := gang.job.replicas_on.get(each))
    ]

    def objection(machine: Machine) -> tuple[bool, ...]:
        offer = machine.offer
        same_disk, same_host = (
            any(getattr(each, name) == getattr(offer, name) for each in taken) for name in ("disk", "host")
        )
        return machine in gang.avoid, same_disk, offer in taken, same_host

    idle = min(
        (each for each in may_run(gang, pool.idle) if seats.has_room(gang, each)), key=objection, default=None
    )
    if (
        idle
        and any(worst := objection(idle))
        and any(objection(each) < worst for each in may_run(gang, pool.usable, soon=True))
    ):
        return None
    return idle


def _for_gang(gang: Gang, pool: Pool) -> list[Machine]:
    """As few machines as possible, since pipes are cheapest within one."""
    roomiest = sorted(may_run(gang, pool.idle), key=lambda each: (each in gang.avoid, -each.free))
    size = len(gang.members)
    if gang.avoid and untried_workers(gang, pool) >= size:
        roomiest = [each for each in roomiest if each not in gang.avoid]
    slots = [machine for machine in roomiest[:size] for _ in range(min(size, machine.free))]
    return slots[:size] if len(slots) >= size else []


def untried_workers(gang: Gang, pool: Pool) -> int:
    return sum(each.offer.workers for each in may_run(gang, pool.usable, soon=True) if each not in gang.avoid)


def could_fit(gang: Gang, pool: Pool) -> bool:
    return sum(each.offer.workers for each in may_run(gang, pool.usable)) >= len(gang.members)


def _to_queue_on(gang: Gang, pool: Pool) -> Machine | None:
    """Queueing ahead saves quick vertices a round trip. Anything else could get stuck behind a slow one."""
    machine = pool.last_heard
    if machine and gang.members[0].stage.quick and gang.job.ready.count > QUEUE_DEPTH * pool.workers:
        has_room = machine.is_usable and len(machine.busy) < QUEUE_DEPTH * machine.offer.workers
        return next(may_run(gang, [machine]), None) if has_room else None
    return None
