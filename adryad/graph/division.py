"""Divisibility: whether the manager may split a task of fused programs among vertices while the job runs."""

from collections import defaultdict
from collections.abc import Sequence

from adryad.graph.contention import captures_in
from adryad.graph.layout import Division, Link, Task
from adryad.graph.model import Divides, Member
from adryad.records import randomness


def division_of(members: Sequence[Member], inlets: Sequence[Link]) -> Division | None:
    """It can where all its programs can, and its inputs can be cut to match."""
    ways = [member.program.divides for member in members if member.program.divides]
    if len(ways) < len(members) or any(
        link.streams or link.spans or link.transport is None for link in inlets
    ):
        return None
    own = [link for link in inlets if link.kind != "broadcast"]
    keyed = [place for place, way in enumerate(ways) if way.by == "key"]
    if sources := sum(way.by == "item" for way in ways):
        return Division(by_item=True) if sources == 1 and not (own or keyed) else None
    by_key = bool(own) and all(link.fit and link.buckets == own[0].buckets for link in own)
    last = ways[keyed[-1]] if keyed else Divides("anywhere")
    feeds = members[keyed[-1]].feeds if keyed else ()
    # Each piece reads the other sides again, so no user code, which might be random, may be on their way.
    plain = [_plain_inlet(members, feed) for feed in feeds]
    cuttable = () if None in plain else last.sides
    sides = [inlet for side in cuttable if (inlet := plain[side]) is not None and inlets[inlet].fit]
    return Division(by_key=by_key, sides=sides, sorts=last.sorts) if by_key or sides else None


def _plain_inlet(members: Sequence[Member], feed: int) -> int | None:
    """The inlet that a member's input comes from, if it comes unchanged."""
    while feed < 0:
        if members[~feed].program.arguments or len(members[~feed].feeds) != 1:
            return None
        feed = members[~feed].feeds[0]
    return feed


def keep_repeatable(tasks: Sequence[Task], stages: Sequence[Sequence[Member]], links: Sequence[Link]) -> None:
    """Rule out shorter splits and merges on the way to a captured or a seeded random generator.

    They depend on timing, and move records between vertices or within one, so a seed would not repeat.
    """
    drawing = {
        number
        for number, members in enumerate(stages)
        if any(draws_numbers((each.program.function, *each.program.arguments.values())) for each in members)
    }
    if not drawing:
        return
    inlets: defaultdict[int, list[int]] = defaultdict(list)
    for number, link in enumerate(links):
        for target in link.targets:
            inlets[target].append(number)
    upstream = [number for number, task in enumerate(tasks) if task.stage in drawing]
    followed: set[int] = set()
    for number in upstream:
        if (division := tasks[number].division) and division.by_item:
            tasks[number].division = None
        for inlet in set(inlets.pop(number, ())) - followed:
            followed.add(inlet)
            links[inlet].merge = None
            upstream += links[inlet].sources


def draws_numbers(value: object) -> bool:
    drawing = [each for captured in captures_in(value) for each in (captured, *captured.views.values())]
    return any(each.has_generators for each in drawing) or (
        any(each.draws_globally for each in drawing) and randomness.script_has_seeded()
    )
