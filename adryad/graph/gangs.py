"""Gang scheduling: chooses which links are pipes. Tasks joined by pipes start and fail together."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from adryad.graph.layout import FILE, Layout, Link

AUTOMATIC_PIPE = "shm"


class Arrangement(NamedTuple):
    gangs: list[list[int]]
    notices: list[str]


class _Groups:
    """Disjoint sets of tasks."""

    def __init__(self, tasks: int, links: Iterable[Link] = ()) -> None:
        self.of = [[task] for task in range(tasks)]
        for link in links:
            self.join(link)

    def touched_by(self, link: Link) -> list[list[int]]:
        return list({self.of[task][0]: self.of[task] for task in link.sources + link.targets}.values())

    def join(self, link: Link) -> None:
        largest, *others = sorted(self.touched_by(link), key=len, reverse=True) or [[]]
        for group in others:
            largest += group
            for task in group:
                self.of[task] = largest


def arrange(layout: Layout, workers: int) -> Arrangement:
    """Give every link its final transport, in place, such that the job can finish on `workers`."""
    notices: dict[str, None] = {}

    def demote(link: Link, why: str) -> None:
        source, target = (layout.stages[layout.tasks[end[0]].stage] for end in (link.sources, link.targets))
        notices[f"the {link.transport} channels from {source} to {target} use files instead: {why}"] = None
        link.transport, link.streams = FILE, False

    _choose_transports(layout, workers)
    while True:
        groups = _Groups(len(layout.tasks))
        for link in layout.links:
            if link.streams and (size := sum(map(len, groups.touched_by(link)))) > workers:
                demote(link, f"{size} vertices would have to run at once, on {workers} worker(s)")
            elif link.streams:
                groups.join(link)
        stuck = _waiting_on_themselves(layout, groups)
        if not stuck:
            gangs = [sorted(group) for task, group in enumerate(groups.of) if group[0] == task]
            return Arrangement(gangs, list(notices))
        for link in layout.links:
            if link.streams and groups.of[link.sources[0]][0] in stuck:
                demote(link, "their vertices must run at once, yet one waits for another through a file")


def _choose_transports(layout: Layout, workers: int) -> None:
    """Choose pipes for each connected part that fits the cluster whole, as no task then waits for a core."""
    undecided = [link for link in layout.links if link.transport is None]
    if not undecided:
        return
    parts = _Groups(len(layout.tasks), layout.links)
    stored = [link for link in layout.links if link.transport and not link.streams and link.targets]
    # A pipe beside a link that the user wants stored could make a gang wait on itself.
    barred = {parts.of[link.targets[0]][0] for link in stored}
    for link in undecided:
        part = parts.of[link.targets[0]]
        link.streams = len(part) <= workers and part[0] not in barred
        link.transport = AUTOMATIC_PIPE if link.streams else FILE


def _waiting_on_themselves(layout: Layout, groups: _Groups) -> set[int]:
    """The first task of each gang on one cycle of waits."""
    if not any(link.streams for link in layout.links):
        return set()
    order: TopologicalSorter[int] = TopologicalSorter()
    for number, link in enumerate(layout.links):
        if not link.streams:
            order.add(~number, *{groups.of[source][0] for source in link.sources})
            for target in link.targets:
                order.add(groups.of[target][0], ~number)
    try:
        order.prepare()
    except CycleError as error:
        return {node for node in error.args[1] if node >= 0}
    return set()
