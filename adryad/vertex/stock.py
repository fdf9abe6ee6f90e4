"""The built-in vertices of the graph language: `distribute` and `encapsulate`."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from graphlib import TopologicalSorter
from itertools import count
from typing import Any

from adryad.errors import GraphError
from adryad.graph.fusion import Plan
from adryad.graph.language import Graph, as_graph, single
from adryad.graph.layout import FILE
from adryad.graph.model import Program, pointwise
from adryad.operators.interpreted.partitioning import partition_by_hash
from adryad.runtime.attempt import current
from adryad.runtime.channels import Channel, StoredChannel
from adryad.runtime.context import context
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Key, Selector
from adryad.vertex.fusion import start_programs
from adryad.vertex.outputs import Outputs
from adryad.wire.messages import Outlet, Part

_file_numbers = count()


def distribute(key: Key = None) -> Graph:
    """A vertex that hashes records over its outputs by `key`, just as `hash_partition` does.

    It holds a batch, and a buffer for each output.

    >>> @ad.program
    ... async def join(inputs):
    ...     yield " ".join([word async for word in inputs])
    >>> words = ad.from_iterable(["to", "not", "be"]).to_graph()
    >>> ad.from_graph((words | ad.distribute(len)) >> join * 4).filter(bool).sort().collect()
    ['not', 'to be']
    """
    selector = Selector.of(key)
    return single(Program(f"distribute({selector})", partition_by_hash, {"key": selector}, stock=True))


def encapsulate(graph: Graph) -> Graph:
    """One vertex that runs `graph` in one process, whatever transports it names.

    Its channels are dealt pointwise to the graph's inputs, and each of the graph's outputs writes to its
    outputs. Inner vertices that cannot be fused run one after another, through scratch files, so it holds
    what one of them does.

    >>> @ad.program
    ... async def total(inputs):
    ...     yield sum([n async for n in inputs])
    >>> tree = ad.encapsulate(total * 2 >> total)
    >>> ad.from_graph(ad.range(100, partitions=4).to_graph() >> tree).collect()
    [4950]
    """
    graph = as_graph(graph)
    plan = graph.plan()
    if any(link.kept for link in plan.layout.links):
        raise GraphError(
            "a graph that reads a persisted dataset cannot be encapsulated; connect to it instead"
        )
    entries = [plan.task_of[vertex] for vertex in graph.inputs]
    name = f"encapsulate({', '.join(plan.layout.stages).replace(' | ', ', ')})"
    arguments = {"plan": Plan(plan.layout, plan.stages, {}), "entries": entries}
    return single(Program(name, _run_enclosed, arguments, stock=True))


async def _run_enclosed(inputs: Inputs, *, plan: Plan, entries: list[int]) -> AsyncIterator[Any]:
    outer, links = context(), plan.layout.links
    written: dict[tuple[int, int], Part] = {}  # By link and source.
    entering, leaving = defaultdict(list), defaultdict(list)
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(plan.layout.tasks)), ()))
    for number, link in enumerate(links):
        for source in link.sources:
            leaving[source].append(number)
        for place, target in enumerate(link.targets):
            first = 0 if link.kind == "broadcast" else place * link.buckets
            entering[target].append((number, range(first, first + link.buckets)))
            order.add(target, *link.sources)
    dealt = await _deal(inputs, entries)
    last = [link.sources[0] for link in links if not link.targets]
    for number in [*(each for each in order.static_order() if each not in last), *last]:
        task = plan.layout.tasks[number]
        inlets: list[Sequence[Channel]] = [
            [StoredChannel(written[link, source], port) for source in links[link].sources for port in read]
            for link, read in entering[number]
        ]
        outlets = [Outlet(link, FILE, links[link].ports) for link in leaving[number]]
        ports = outer.outputs if number in last else sum(outlet.ports for outlet in outlets)
        members = plan.stages[task.stage]
        batches = start_programs(members, task.argument, inlets, ports, outer, dealt.get(number, ()))
        async with aclosing(batches):
            if number in last:
                async for batch in batches:
                    yield batch
            else:
                parts = await _store(batches, outlets)
                written.update(zip([(link, number) for link in leaving[number]], parts, strict=True))


async def _deal(inputs: Inputs, entries: list[int]) -> dict[int, Sequence[Channel]]:
    dealt: dict[int, Sequence[Channel]] = {}
    for channels, tasks in pointwise(inputs.channels, entries):
        if len(tasks) == 1:
            dealt[tasks[0]] = channels
        else:  # A channel can be read only once.
            (part,) = await _store(Inputs(channels).batches(), [Outlet(0, FILE, 1)])
            dealt |= {task: [StoredChannel(part, 0)] for task in tasks}
    return dealt


async def _store(batches: AsyncIterator[Any], outlets: list[Outlet]) -> list[Part]:
    attempt, outputs = current(), Outputs()
    for outlet in outlets:
        writer = await outputs.add(
            outlet, f"{attempt.scratch.prefix}inner{next(_file_numbers)}-", at_once=True
        )
        assert writer
        attempt.cleanup.callback(os.remove, writer.address)
    await outputs.write_all(batches)
    return await outputs.finish()
