"""From a graph to the tasks that run: vertices joined one to one become one task, in one process."""

import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from adryad.graph.layout import FILE, Layout, Link, Task
from adryad.graph.model import Bundle, Program, Stage, Vertex
from adryad.graph.transport_names import transport_class
from adryad.records.functions import printable

LONGEST_CHAIN = 48  # Fused generators nest on one stack.


class Member(NamedTuple):
    """One program in a task. Members come after those that feed them, and the last writes the outputs."""

    program: Program
    copies: int
    # For each bundle that it reads: n for the task's nth inlet, or ~n for what the nth member yields.
    feeds: tuple[int, ...]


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
    bundles = [*bundles, *(Bundle((vertex,), (), FILE) for vertex in outputs)]
    entering: defaultdict[Vertex, list[int]] = defaultdict(list)
    for number, bundle in enumerate(bundles):
        for target in bundle.targets:
            entering[target].append(number)
    fused = _fused_bundles(bundles, entering)
    absorbed = {bundles[number].sources[0] for number in fused}

    shapes: dict[tuple[tuple[Stage, tuple[int, ...]], ...], int] = {}
    tasks: list[Task] = []
    task_of: dict[Vertex, int] = {}
    for root in vertices:
        if root not in absorbed:
            members = _members(root, bundles, entering, fused)
            inlets = sorted(
                number for member in members for number in entering[member] if number not in fused
            )
            feeds = {number: place for place, number in enumerate(inlets)}
            for member in members:
                task_of[member] = len(tasks)
                for number in fused.intersection(entering[member]):
                    feeds[number] = ~members.index(bundles[number].sources[0])
            shape = tuple(
                [(each[0], tuple([feeds[number] for number in entering[each]])) for each in members]
            )
            argument = pickle.dumps([_own_arguments(*member) for member in members], 5)
            placings = [stage.placings[index] for stage, index in members if stage.placings]
            placing = max(placings, key=lambda each: (each.only_there, each.size), default=None)
            tasks.append(Task(shapes.setdefault(shape, len(shapes)), argument, placing))

    stages = [
        tuple(Member(programs[stage], stage.count, feeds) for stage, feeds in shape) for shape in shapes
    ]
    names = [
        " | ".join(filter(None, [each.program.name for each in members])) or "relay" for members in stages
    ]
    links = [_link(bundle, task_of) for number, bundle in enumerate(bundles) if number not in fused]
    return Plan(Layout([printable(name) for name in names], tasks, links), stages, task_of)


def _fused_bundles(bundles: Sequence[Bundle], entering: Mapping[Vertex, list[int]]) -> set[int]:
    leaving: defaultdict[Vertex, int] = defaultdict(int)
    for bundle in bundles:
        for source in bundle.sources:
            leaving[source] += 1
    candidates = {
        bundle.sources[0]: number
        for number, bundle in enumerate(bundles)
        if len(bundle.sources) == len(bundle.targets) == leaving[bundle.sources[0]] == 1
        and (bundle.fuse or (bundle.transport is None and len(entering[bundle.targets[0]]) == 1))
    }
    fused = set(candidates.values())
    if len(fused) >= LONGEST_CHAIN:
        ends = {bundles[number].targets[0] for number in fused} - candidates.keys()
        walk = [(vertex, 1) for vertex in ends]
        for vertex, length in walk:
            feeding = fused.intersection(entering[vertex])
            walk += [(bundles[number].sources[0], length % LONGEST_CHAIN + 1) for number in feeding]
            if length == LONGEST_CHAIN:
                fused -= feeding
    return fused


def _members(
    vertex: Vertex, bundles: Sequence[Bundle], entering: Mapping[Vertex, list[int]], fused: set[int]
) -> list[Vertex]:
    feeders = [bundles[number].sources[0] for number in entering[vertex] if number in fused]
    return [member for feeder in feeders for member in _members(feeder, bundles, entering, fused)] + [vertex]


def _own_arguments(stage: Stage, index: int) -> tuple[int, dict[str, Any]]:
    return index, {} if stage.items is None else {"item": stage.items[index]}


def _link(bundle: Bundle, task_of: Mapping[Vertex, int]) -> Link:
    return Link(
        [task_of[source] for source in bundle.sources],
        [task_of[target] for target in bundle.targets],
        bundle.transport,
        bundle.transport is not None and transport_class(bundle.transport).streams,
        bundle.kind,
        bundle.kept,
        bundle.enough,
        bundle.spans,
    )
