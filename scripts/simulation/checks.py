"""Invariants of the cluster's state: between any two events, and once a run is over."""

from adryad.manager.model.state import State
from adryad.wire.messages import Beat
from simulation.network import Server


def _counts(state: State) -> dict[str, object]:
    counts: dict[str, object] = {}
    for number, job in state.jobs.items():
        counts[f"unfinished and stale of job {number}"] = job.unfinished, job.stale
        for gang in job.gangs:
            counts[f"wait of gang {number}.{gang.number}"] = gang.waiting_for if gang.wanted else None
        for bundle in job.bundles if job.is_live or job.unfinished else ():
            if bundle.unread:
                counts[f"bundle {number}.{bundle.number}"] = +bundle.unread, bundle.unwritten, bundle.digest
    return counts


def counts_match_a_replan(server: Server) -> None:
    # A replan sends reminders, so checking an unchanged state over and over would flood the network.
    if server.is_checked or not server.core or (state := server.core.state).to_replan:
        return
    for job in state.jobs.values():
        assert job.ready.count == sum(gang.queued for gang in job.gangs), "the ready count is off"
        running = sum(each.vertex.gang.job is job for each in state.attempts.values())
        assert job.running == running, "the running count is off"
    if any(gang.stale and gang.won_on == gang.basis() for job in state.jobs.values() for gang in job.gangs):
        return  # Its input has changed back. Only a replan would notice, and running it again does no harm.
    before = _counts(state)
    tally = state.tally.copy()
    state.to_replan = dict.fromkeys(state.jobs.values())
    server.handle(0, Beat())
    state.tally, server.is_checked = tally, True
    after = _counts(state)
    for name in before | after:
        assert before.get(name) == after.get(name), (
            f"a replan disagrees: {name} was {before.get(name)}, and is {after.get(name)}"
        )


def nothing_is_left(server: Server) -> None:
    assert server.core
    state = server.core.state
    tables: dict[str, object] = {
        name: getattr(state, name) for name in ("jobs", "active", "attempts", "products", "clients")
    }
    for machine in state.pool.machines.values():
        tables |= {
            f"{name} of {machine}": getattr(machine, name) for name in ("busy", "products", "incoming")
        }
    for daemon in server.world.daemons.values():
        parts = {
            daemon: ("files", "downloads", "code", "attempts"),
            daemon.core: ("jobs", "attempts", "claims", "pipes", "draining"),
            daemon.core.store: ("held", "downloads"),
        }
        for owner, names in parts.items():
            kind = type(owner).__name__
            tables |= {f"{kind}.{name} on {daemon.name}": getattr(owner, name) for name in names}
    for name, table in tables.items():
        assert not table, f"left over: {name}"
    joined = sorted([machine.offer.place for machine in state.pool.machines.values()])
    assert joined == sorted(server.world.daemons), "the pool is not the live daemons"
