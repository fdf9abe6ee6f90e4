"""One simulated run: a seed, from an empty cluster to an empty cluster."""

import traceback
from collections import Counter
from dataclasses import dataclass, field

from simulation import checks, oracle
from simulation.client import Client
from simulation.faults import Faults
from simulation.graphs import Writer
from simulation.network import Server
from simulation.world import World

MOST_SECONDS = 2000
MOST_EVENTS = 50_000


@dataclass
class Report:
    outcomes: Counter[str] = field(default_factory=Counter)  # Of jobs.
    tally: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)  # The runs that had each.
    bugs: dict[int, str] = field(default_factory=dict)  # By seed.

    def add(self, other: Report) -> None:
        self.outcomes += other.outcomes
        self.tally += other.tally
        self.faults += other.faults
        self.bugs |= other.bugs


def run(seed: int, verbose: bool = False) -> Report:
    report, server = Report(), Server(world := World(seed, verbose))
    try:
        _play(server, report)
    except Exception as error:
        world.trace(traceback.format_exc(), sorted(world.causes))
        place = traceback.extract_tb(error.__traceback__)[-1]
        report.bugs[seed] = f"{place.name}: {error!r}"
    report.tally = server.whole_tally() + world.tally
    report.faults = Counter(world.causes)
    return report


def run_all(seeds: range) -> Report:
    total = Report()
    for seed in seeds:
        total.add(run(seed))
    return total


def _play(server: Server, report: Report) -> None:
    world, faults = server.world, Faults(server)
    chance = world.chance
    disks = [faults.add_daemon().offer.disk for _ in range(chance.choice([1, 2, 2, 3, 3, 4]))]
    writer = Writer(chance, world.causes, disks)
    scripts = [writer.script() for _ in range(chance.choice([1, 1, 1, 2, 3]))]
    faults.clients = [Client(server, f"c{n}", script, report.outcomes) for n, script in enumerate(scripts)]
    faults.plan(len(disks) + sum(plan.vertices + 4 for script in scripts for plan in script))
    server.after_message = faults.after_message
    # A replan would also mend what it finds, so most runs go without.
    check_every = chance.choice([0, 0, 0, 7])
    for count in range(MOST_EVENTS):
        if not world.events or world.now > MOST_SECONDS:
            break
        world.step()
        if check_every and not count % check_every:
            checks.counts_match_a_replan(server)
    assert all(client.has_exited for client in faults.clients), "a script never ends"
    checks.nothing_is_left(server)
    if not world.causes & oracle.LOSSES:
        assert not server.whole_tally()["made again"], "finished work was done again, though nothing was lost"
        assert not server.whole_tally()["retried after lost"], "an input was gone, though nothing was lost"
    assert not world.events, "the cluster never comes to rest"
