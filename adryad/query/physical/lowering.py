"""Lowering: from a physical plan to the graph of vertices and channels that the manager runs."""

from collections.abc import Sequence
from copy import replace
from typing import Any, NamedTuple

from adryad.graph.fusion import Plan
from adryad.graph.language import Graph
from adryad.graph.layout import FILE
from adryad.graph.model import Bundle, Kept, Kind, Program, Stage, Vertex
from adryad.operators.interpreted.partitioning import route_branches
from adryad.query.dag import walk
from adryad.query.physical import kernels
from adryad.query.physical.plan import (
    ANYWHERE,
    Branch,
    Concatenation,
    Embedded,
    Held,
    Operator,
    Physical,
    Reading,
    operator,
)


class _Written(NamedTuple):
    """A partition that a vertex of this job writes."""

    vertex: Vertex
    branch: int | None = None


class _Lowering:
    def __init__(self) -> None:
        self.vertices: list[Vertex] = []
        self.bundles: list[Bundle] = []
        self.origins: list[tuple[Any, Vertex]] = []
        self.partitions: dict[Physical, list[_Written]] = {}
        # For each branch of a router, the ports that read it.
        self._routes: dict[Stage, list[list[int]]] = {}

    def lower(self, plan: Physical) -> list[_Written]:
        match plan:
            case Operator():
                return self._operator(plan)
            case Branch():
                return [_Written(each.vertex, plan.number) for each in self.partitions[plan.inputs[0]]]
            case Concatenation():
                return self._concatenation(plan)
            case Embedded():
                self.vertices += plan.graph.vertices
                self.bundles += plan.graph.bundles
                return [_Written(vertex) for vertex in plan.graph.outputs]
        return []  # Held records are read where they lie.

    def _concatenation(self, plan: Concatenation) -> list[_Written]:
        joined: dict[Vertex, _Written] = {}
        for source in plan.inputs:
            partitions = self.partitions[source]
            # A bundle names each of its sources once, and they are all vertices.
            if isinstance(source, Held) or any(each.vertex in joined for each in partitions):
                partitions = self.relayed(source)
            joined |= {each.vertex: each for each in partitions}
        return list(joined.values())

    def relayed(self, source: Physical) -> list[_Written]:
        return self._operator(operator("", kernels.Relay(), source.properties, source))

    def _add(self, stage: Stage) -> tuple[Vertex, ...]:
        vertices = stage.vertices()
        self.vertices += vertices
        return vertices

    def _operator(self, plan: Operator) -> list[_Written]:
        held = [source.job for source in plan.inputs if isinstance(source, Held)]
        needs = (*plan.needs, *held, *(each for job in held for each in job.classes))
        program = Program(
            plan.name,
            plan.kernel.run,
            plan.kernel.arguments,
            stock=True,
            needs=needs,
            divides=plan.kernel.divides,
            sized=plan.sized,
            merge=plan.merge,
            counts_channels=False,
        )
        vertices = self._add(Stage(program, plan.properties.partitions, plan.items, plan.placings))
        for source, how in zip(plan.inputs, plan.readings, strict=True):
            self._connect(source, vertices, how, plan.enough)
        if plan.origin:
            self.origins += [(plan.origin, vertex) for vertex in vertices]
        if plan.branches:
            vertices = self._routers(vertices, plan.branches)
        return [_Written(vertex) for vertex in vertices]

    def _routers(self, writers: tuple[Vertex, ...], branches: int) -> tuple[Vertex, ...]:
        ports: list[list[int]] = [[] for _ in range(branches)]
        arguments = {"ports": ports}
        program = Program("", route_branches, arguments, stock=True, divides=ANYWHERE, counts_channels=False)
        routers = self._add(stage := Stage(program, len(writers)))
        self._fuse(writers, routers)
        self._routes[stage] = ports
        return routers

    def _fuse(self, sources: tuple[Vertex, ...], targets: tuple[Vertex, ...]) -> None:
        self.bundles += [Bundle((a,), (b,), FILE, fuse=True) for a, b in zip(sources, targets, strict=True)]

    def _connect(
        self, source: Physical, targets: tuple[Vertex, ...], how: Reading, enough: int | None
    ) -> None:
        kind: Kind = "direct" if how == "own" else "shuffle" if how == "shuffled" else "broadcast"
        if isinstance(source, Held):
            kept = [Kept(source.job.number, output) for output in range(source.properties.partitions)]
            ends: list[tuple[tuple[Vertex, ...], tuple[Kept, ...]]] = [(targets, tuple(kept))]
            if how == "own":
                ends = [((target,), (each,)) for target, each in zip(targets, kept, strict=True)]
            self.bundles += [
                Bundle((), readers, FILE, kind, parts, spans=how == "span") for readers, parts in ends
            ]
            return
        partitions = self.partitions[source]
        for (stage, index), branch in partitions:
            if branch is not None and index == 0:  # All copies get their ports in the same order.
                routes = self._routes[stage]
                routes[branch].append(sum(map(len, routes)))
        sources = tuple([partition.vertex for partition in partitions])
        if how == "own":
            self._fuse(sources, targets)
        else:
            self.bundles.append(Bundle(sources, targets, FILE, kind, enough=enough, spans=how == "span"))


class Lowered(NamedTuple):
    plans: Sequence[Physical]
    graph: Graph  # It has an output for each partition of each plan, in order.
    fused: Plan
    origins: list[tuple[Any, Vertex]]  # Each vertex of the operators that have an `origin`.

    def rigid_origins(self, *, kept: bool) -> set[Any]:
        """The nodes that were given few partitions in vain: the manager could not divide their tasks.

        With `kept`, the partitions of the result are themselves what is wanted.
        """
        layout = self.fused.layout
        # The reader of one whole partition stays one vertex, however its writer is divided.
        read_whole = {
            task
            for link in layout.links
            if link.kind == "direct" and (link.targets or kept)
            for task in link.sources
        }

        def is_divisible(vertex: Vertex) -> bool:
            division = layout.tasks[task := self.fused.task_of[vertex]].division
            return division is not None and (division.by_item or division.by_key) and task not in read_whole

        return {origin for origin, vertex in self.origins if not is_divisible(vertex)}


def lower(plans: Sequence[Physical]) -> Lowered:
    lowering = _Lowering()
    # A root with branches gives them as they are, for later jobs to pick from.
    roots = [
        replace(root, branches=0) if isinstance(root, Operator) and root.branches else root for root in plans
    ]
    for plan in walk(roots):
        lowering.partitions[plan] = lowering.lower(plan)
    for root in roots:
        lowering.relayed(root)
    graph = Graph(tuple(lowering.vertices), tuple(lowering.bundles))
    return Lowered(plans, graph, graph.plan(), lowering.origins)
