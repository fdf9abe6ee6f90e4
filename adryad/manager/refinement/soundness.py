"""Checking that a submitted layout has the shape that run-time rewrites rely on."""

from collections import defaultdict

from adryad.graph.layout import Division, Layout, Link

MOST_BUCKETS = 1 << 20  # For each reader.


def can_be_refined(layout: Layout) -> bool:
    inlets: defaultdict[int, list[Link]] = defaultdict(list)
    for link in layout.links:
        may_stream = link.streams or link.transport is None
        if (
            link.buckets > MOST_BUCKETS
            or (link.fit and (may_stream or link.kind == "broadcast"))
            or (link.merge and (may_stream or link.kept or link.enough))
            or (may_stream and any(layout.tasks[task].division for task in link.sources + link.targets))
        ):
            return False
        for target in link.targets:
            inlets[target].append(link)
    return all(
        _can_be_divided(task.division, inlets[number])
        for number, task in enumerate(layout.tasks)
        if task.division and not task.division.by_item
    )


def _can_be_divided(division: Division, inlets: list[Link]) -> bool:
    buckets = {link.buckets for link in inlets if link.fit}
    return (len(buckets) == 1 if division.by_key else bool(buckets)) and all(
        0 <= side < len(inlets) and inlets[side].fit for side in division.sides
    )
