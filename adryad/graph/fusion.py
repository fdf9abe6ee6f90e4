"""Operator fusion: vertices that are joined one to one become one task, in one process."""

import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from adryad.errors import GraphError
from adryad.graph.contention import loners
from adryad.graph.division import division_of, keep_repeatable
from adryad.graph.layout import FILE, Division, Layout, Link, Task
from adryad.graph.model import Bundle, Member, Placing, Program, Stage, Vertex
from adryad.graph.transport_names import transport_class
from adryad.introspection import printable

LONGEST_CHAIN = 48  # Fused generators nest on one stack.


_Shape = tuple[tuple[Stage, tuple[int, ...]], ...]  # Each member with its feeds.


class Plan(NamedTuple):
    layout: Layout
    stages: list[tuple[Member, ...]]
    task_of: dict[Vertex, int]


def fuse(
    vertices: Sequence[Vertex],
    bundles: Sequence[Bundle],
    outputs: Sequence[Vertex],
    programs: Mapping[Stage, Program],
) -> Plan:
    entering: dict[Vertex, list[int]] = {}
    for number, bundle in enumerate(bundles):
        for target in bundle.targets:
            entering.setdefault(target, []).append(number)
    fused = _fused_bundles(bundles, entering, programs)
    absorbed = {bundles[number].sources[0] for number in fused}

    shapes: dict[_Shape, int] = {}
    tasks: list[Task] = []
    task_of: dict[Vertex, int] = {}
    for root in vertices:
        if root not in absorbed:
            members, shape = (
                _task(root, bundles, entering, fused) if root in entering else ([root], ((root[0], ()),))
            )
            placing: Placing | None = None
            for stage, index in members:
                task_of[stage, index] = len(tasks)
                if stage.placings:
                    placing = stage.placings[index].fused_with(placing) if placing else stage.placings[index]
            argument = pickle.dumps([_own_arguments(*member) for member in members], 5)
            tasks.append(Task(shapes.setdefault(shape, len(shapes)), argument, placing))

    stages = [
        tuple(Member(programs[stage], stage.count, feeds) for stage, feeds in shape) for shape in shapes
    ]
    unfused = [bundle for number, bundle in enumerate(bundles) if number not in fused]
    links = [_link(bundle, task_of, programs, stages) for bundle in unfused]
    _mark_divisions(tasks, stages, links, unfused, programs)
    keep_repeatable(tasks, stages, links)
    links += [Link([task_of[vertex]], []) for vertex in outputs]
    names = [
        " | ".join(filter(None, [each.program.name for each in members])) or "relay" for members in stages
    ]
    return Plan(Layout([printable(name) for name in names], tasks, links), stages, task_of)


def _task(
    root: Vertex, bundles: Sequence[Bundle], entering: Mapping[Vertex, list[int]], fused: set[int]
) -> tuple[list[Vertex], _Shape]:
    members = _members(root, bundles, entering, fused)
    read = [number for member in members for number in entering.get(member, ())]
    feeds = {number: place for place, number in enumerate(sorted(set(read) - fused))}
    feeds |= {number: ~members.index(bundles[number].sources[0]) for number in fused.intersection(read)}
    return members, tuple(
        [(each[0], tuple([feeds[number] for number in entering.get(each, ())])) for each in members]
    )


def _mark_divisions(
    tasks: list[Task],
    stages: list[tuple[Member, ...]],
    links: list[Link],
    bundles: list[Bundle],
    programs: Mapping[Stage, Program],
) -> None:
    if not any(members[0].program.divides for members in stages):
        return
    inlets: defaultdict[int, list[Link]] = defaultdict(list)
    rigid: set[int] = set()
    for link, bundle in zip(links, bundles, strict=True):
        for target in link.targets:
            inlets[target].append(link)
        # Each copy writes a channel of its own, which a user's program expects only of a `sized` graph.
        counted = any(programs[stage].counts_channels for stage, _ in bundle.targets)
        if link.streams or link.enough or link.transport is None:
            rigid.update(link.sources)
        elif counted:
            rigid.update(
                task
                for task, (stage, _) in zip(link.sources, bundle.sources, strict=True)
                if not programs[stage].counts_channels
            )
    known: dict[object, Division | None] = {}
    for number, task in enumerate(tasks):
        if number not in rigid:
            how = [(each.kind, each.buckets, each.fit, each.transport, each.spans) for each in inlets[number]]
            kind = task.stage, *how
            if kind not in known:
                known[kind] = division_of(stages[task.stage], inlets[number])
            task.division = known[kind]


def _fused_bundles(
    bundles: Sequence[Bundle], entering: Mapping[Vertex, list[int]], programs: Mapping[Stage, Program]
) -> set[int]:
    leaving: defaultdict[Vertex, int] = defaultdict(int)
    for bundle in bundles:
        for source in bundle.sources:
            leaving[source] += 1
    apart = loners(programs.values())
    candidates = {
        bundle.sources[0]: number
        for number, bundle in enumerate(bundles)
        if len(bundle.sources) == len(bundle.targets) == leaving[bundle.sources[0]] == 1
        and (bundle.fuse or (bundle.transport is None and len(entering[bundle.targets[0]]) == 1))
        and _stay_together(programs[bundle.sources[0][0]], programs[bundle.targets[0][0]], apart)
    }
    fused = set(candidates.values())
    if len(fused) >= LONGEST_CHAIN:
        ends = {bundles[number].targets[0] for number in fused} - candidates.keys()
        walk = [(vertex, 1) for vertex in ends]
        for vertex, length in walk:
            feeding = fused.intersection(entering.get(vertex, ()))
            walk += [(bundles[number].sources[0], length % LONGEST_CHAIN + 1) for number in feeding]
            if length == LONGEST_CHAIN:
                fused -= feeding
    return fused


def _stay_together(writer: Program, reader: Program, apart: set[int]) -> bool:
    """Whether two programs may be fused. A `sized` graph is copied without its neighbours."""
    if id(writer) in apart or id(reader) in apart:
        return False
    return not reader.sized and not (writer.counts_channels and writer.divides and not reader.divides)


def _members(
    vertex: Vertex, bundles: Sequence[Bundle], entering: Mapping[Vertex, list[int]], fused: set[int]
) -> list[Vertex]:
    feeders = [bundles[number].sources[0] for number in entering.get(vertex, ()) if number in fused]
    return [member for feeder in feeders for member in _members(feeder, bundles, entering, fused)] + [vertex]


def _own_arguments(stage: Stage, index: int) -> tuple[int, dict[str, Any]]:
    return index, {} if stage.items is None else {"item": stage.items[index]}


def _link(
    bundle: Bundle,
    task_of: Mapping[Vertex, int],
    programs: Mapping[Stage, Program],
    stages: list[tuple[Member, ...]],
) -> Link:
    """The link for a bundle. The stage of its merge, if it has one, is added to `stages`."""
    link = Link(
        [task_of[source] for source in bundle.sources],
        [task_of[target] for target in bundle.targets],
        bundle.transport,
        bundle.transport is not None and transport_class(bundle.transport).streams,
        bundle.kind,
        bundle.kept,
        bundle.enough,
        bundle.spans,
    )
    writers = [programs[stage] for stage in dict.fromkeys([stage for stage, _ in bundle.sources])]
    readers = [programs[stage] for stage in dict.fromkeys([stage for stage, _ in bundle.targets])]
    sized = readers[0].sized
    if other := next((each for each in readers if each.sized != sized), None):
        raise GraphError(
            f"{readers[0].name} and {other.name} read one connection, so they must be sized alike; "
            "or connect each by itself"
        )
    merge = writers[0].merge if writers and all(each.merge is writers[0].merge for each in writers) else None
    if sized or merge or any(each.divides and each.counts_channels for each in writers):
        if link.streams:
            raise GraphError(
                f"{writers[0].name} cannot write to {readers[0].name} via {link.transport}: `sized` and "
                "`merged_by` need stored channels"
            )
        link.transport = link.transport or FILE
    if sized and link.kind != "broadcast":
        link.buckets, link.fit = sized
    if merge and not link.enough and not link.spans:
        if merge.members not in stages:
            stages.append(merge.members)
        link.merge, link.commutative = Task(stages.index(merge.members), merge.argument), merge.commutative
    return link
