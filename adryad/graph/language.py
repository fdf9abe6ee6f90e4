"""Dryad's graph language."""

import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NoReturn

from adryad import introspection
from adryad.errors import GraphError
from adryad.graph import describe
from adryad.graph.fusion import Plan, fuse
from adryad.graph.model import Bundle, Divides, Kind, Merge, Program, Sized, Stage, Vertex, pointwise
from adryad.graph.transport_names import transport_class
from adryad.graph.union import distinct_edges, refuse_cycle
from adryad.records.pickling.annotations import signature_of
from adryad.settings import in_force, parse_size, whole_number
from adryad.udf.capture import Captured


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Vertices and the channels between them. It is immutable, and holds code and arguments but no records.

    `g * n` makes n fresh copies, which `[i]` and slices pick among. `a | b` joins outputs to inputs
    pointwise, and `a >> b` every output to every input.

    >>> @ad.program
    ... async def one(inputs):
    ...     yield 1
    >>> @ad.program
    ... async def total(inputs):
    ...     yield sum([n async for n in inputs])
    >>> ad.from_graph(one * 4 | total * 2).collect(), ad.from_graph(one * 4 >> total * 2).collect()
    ([2, 2], [4, 4])
    """

    vertices: tuple[Vertex, ...]
    bundles: tuple[Bundle, ...] = ()
    next_transports: Mapping[Vertex, str] = field(default_factory=dict)
    # A bare `@program` is captured at its first operator, when the helpers below it exist too.
    captured: Mapping[Stage, Program] = field(default_factory=dict)
    copies: int = 0

    @cached_property
    def inputs(self) -> tuple[Vertex, ...]:
        fed = {target for bundle in self.bundles for target in bundle.targets}
        return tuple([vertex for vertex in self.vertices if vertex not in fed])

    @cached_property
    def outputs(self) -> tuple[Vertex, ...]:
        read = {source for bundle in self.bundles for source in bundle.sources}
        return tuple([vertex for vertex in self.vertices if vertex not in read])

    def programs(self) -> dict[Stage, Program]:
        stages = dict.fromkeys([stage for stage, _ in self.vertices])
        return {stage: self.captured.get(stage) or _capture(stage.program) for stage in stages}

    def pinned(self) -> Graph:
        """The same graph, with every program captured by now."""
        return replace(self, captured=self.programs())

    def twin(self, changes: Callable[[Stage], dict[str, Any]] = lambda stage: {}) -> Graph:
        """The same graph made of other vertices, each with the `index` and `count` of its original."""
        stages = {
            stage: replace(stage, program=replace(each, **changes(stage)))
            for stage, each in self.programs().items()
        }
        return self._mapped({(stage, index): (stages[stage], index) for stage, index in self.vertices})

    def _mapped(self, twins: Mapping[Vertex, Vertex]) -> Graph:
        def mapped(vertices: tuple[Vertex, ...]) -> tuple[Vertex, ...]:
            return tuple([twins[vertex] for vertex in vertices])

        bundles = [
            each._replace(sources=mapped(each.sources), targets=mapped(each.targets)) for each in self.bundles
        ]
        transports = {twins[vertex]: name for vertex, name in self.next_transports.items() if vertex in twins}
        return Graph(mapped(self.vertices), tuple(bundles), transports)

    def __mul__(self, count: int) -> Graph:
        count = whole_number(count, "the number of copies in `graph * n`")
        sizes = Counter([stage for stage, _ in self.vertices])
        places = {
            vertex: place for stage, held in _by_stage(self.vertices) for place, vertex in enumerate(held)
        }
        fresh = {}
        for stage, captured in self.programs().items():
            fresh[stage] = Stage(
                captured,
                sizes[stage] * count,
                _repeated(stage, stage.items, places, count),
                _repeated(stage, stage.placings, places, count),
            )
        if len(self.vertices) == 1:  # The usual case, and the one with the most copies.
            vertices = fresh[self.vertices[0][0]].vertices()
            return Graph(
                vertices,
                (),
                {each: name for name in self.next_transports.values() for each in vertices},
                copies=count,
            )
        copies = [
            self._mapped({old: (fresh[old[0]], copy * sizes[old[0]] + places[old]) for old in self.vertices})
            for copy in range(count)
        ]
        return Graph(
            tuple([vertex for copy in copies for vertex in copy.vertices]),
            tuple([bundle for copy in copies for bundle in copy.bundles]),
            {vertex: name for copy in copies for vertex, name in copy.next_transports.items()},
            copies=count,
        )

    __rmul__ = __mul__

    def __getitem__(self, which: int | slice) -> Graph:
        if not self.copies:
            raise GraphError("only the result of `graph * n` has copies to pick from")
        try:
            picked = range(self.copies)[which]
        except TypeError:
            raise GraphError(f"pick copies by number or slice, not by {which!r}") from None
        except IndexError:
            raise _NoSuchCopy(f"there is no copy {which} among {self.copies}; they count from 0") from None
        chosen = [picked] if isinstance(picked, int) else picked
        if not chosen:
            raise GraphError(f"that slice picks none of the {self.copies} copies")

        def pick(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            size = len(parts) // self.copies
            return tuple(chain.from_iterable(parts[copy * size : (copy + 1) * size] for copy in chosen))

        vertices = pick(self.vertices)
        transports = {each: self.next_transports[each] for each in vertices if each in self.next_transports}
        return Graph(vertices, pick(self.bundles), transports, copies=len(chosen))

    def __or__(self, other: Graph) -> Graph:
        return self._join(other, pointwise(self.outputs, as_graph(other).inputs), "direct")

    def __rshift__(self, other: Graph) -> Graph:
        targets = as_graph(other).inputs
        return self._join(other, [(self.outputs, targets)], "shuffle" if len(targets) > 1 else "direct")

    def __ror__(self, other: Graph) -> Graph:
        return as_graph(other) | self

    def __rrshift__(self, other: Graph) -> Graph:
        return as_graph(other) >> self

    def __ge__(self, other: object) -> NoReturn:
        raise GraphError("write Dryad's `a >= b` as `a | b`: Python would split `a >= b >= c` in two")

    def __xor__(self, other: object) -> NoReturn:
        raise GraphError("write Dryad's `g ^ n` as `g * n`")

    def __add__(self, other: object) -> NoReturn:
        raise GraphError("join graphs with `a | b` or `a >> b`, or put them side by side: `ad.merge(a, b)`")

    def _join(self, other: Graph, ends: Iterable[tuple[Any, Any]], kind: Kind) -> Graph:
        joining = [
            Bundle(tuple(run), targets, transport, kind)
            for sources, targets in ends
            for transport, run in groupby(sources, self.next_transports.get)
        ]
        return _union([self, other], [*self.bundles, *joining, *other.bundles], other.next_transports)

    def via(self, transport: str) -> Graph:
        """Choose the transport of the edges that next leave this graph's outputs: "file", "tcp" or "shm".

        Files lie in scratch. The other two hold a buffer for each channel, which overflows to scratch.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([n async for n in inputs])
        >>> ad.from_graph(ad.range(4, partitions=1).to_graph().via("shm") | total).collect()
        [6]
        """
        transport_class(transport if isinstance(transport, str) else repr(transport))
        return replace(self.pinned(), next_transports=dict.fromkeys(self.outputs, transport))

    def sized(self, up_to: int = 64, *, memory: int | str = "128MiB") -> Graph:
        """A fresh copy that runs as up to `up_to` vertices: as many as keep each one's input within `memory`.

        Its writers see `up_to` outputs for it, and each vertex reads a run of those from every writer.

        >>> @ad.program
        ... async def different(inputs):
        ...     yield len({word async for word in inputs})
        >>> words = ad.from_iterable(["to", "be", "to"]).to_graph()
        >>> ad.from_graph((words | ad.distribute()) >> different.sized()).collect()
        [2]
        """
        sized = Sized(whole_number(up_to, "`up_to`"), parse_size(memory, "`memory`"))
        if any(len(link.targets) for link in self.plan().layout.links):
            raise GraphError(
                "`sized` takes one vertex, or a chain joined by `|`; wrap a larger graph in `ad.encapsulate`"
            )
        first = {stage for stage, _ in self.inputs}
        return self.twin(
            lambda stage: {"divides": Divides("key"), "sized": sized if stage in first else None}
        )

    def merged_by(self, merge: Graph, *, commutative: bool = False) -> Graph:
        """A fresh copy whose outputs `merge` may combine, on each daemon and in each rack, on their way.

        `merge` reads some of the channels that go to one reader, and yields what can stand for them all. It
        may run any number of times, or not at all. It gets neighbours, in order, unless it is `commutative`.
        It holds what any vertex would.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([n async for n in inputs])
        >>> sums = ad.range(100, partitions=4).to_graph() | total * 4
        >>> ad.from_graph(sums.merged_by(total, commutative=True) >> total).collect()
        [4950]
        """
        merging = as_graph(merge).as_merge(commutative=bool(commutative))
        last = {stage for stage, _ in self.outputs}
        return self.twin(lambda stage: {"merge": merging} if stage in last else {})

    def as_merge(self, *, commutative: bool) -> Merge:
        plan = self.plan()
        if len(plan.layout.tasks) > 1:
            raise GraphError(
                "`merged_by` takes one vertex, or a chain joined by `|`; "
                "wrap a larger graph in `ad.encapsulate`"
            )
        first, *rest = plan.stages[0]
        return Merge((first._replace(feeds=(0,)), *rest), plan.layout.tasks[0].argument, commutative)

    def bind(self, /, **arguments: Any) -> Graph:
        """A fresh vertex of this program with keyword arguments. Each running copy holds its own in memory.

        >>> @ad.program
        ... async def say(inputs, word):
        ...     yield word
        >>> ad.from_graph(say.bind(word="hello") * 2).collect()
        ['hello', 'hello']
        """
        (stage, _), *others = self.vertices
        if others or stage.program.stock:
            raise GraphError("`bind` works on one `@ad.program`; bind first, then copy and connect")
        program = self.programs()[stage]
        if unknown := [name for name in arguments if not program.accepts(name)]:
            raise GraphError(f"{program.name} has no argument `{unknown[0]}`; add it after `inputs`")
        bound = {
            name: Captured(value, f"the argument `{name}` of {program.name}", private=True)
            for name, value in arguments.items()
        }
        fresh = single(replace(program, arguments={**program.arguments, **bound}))
        return fresh.via(*self.next_transports.values()) if self.next_transports else fresh

    def plan(self) -> Plan:
        return fuse(self.vertices, self.bundles, self.outputs, _complete(self.programs()))

    def explain(self, workers: int | None = None) -> str:
        """The stages, what is fused, and the transports, on `workers` or the current cluster's.

        Nothing runs, so it holds no records.

        >>> print((ad.distribute(0) * 4 >> ad.distribute(1) * 2).explain(workers=2))
        stage 0 x4: distribute(0)
        stage 1 x2: distribute(1)
          <- stage 0: all-to-all, 8 x file
        """
        return describe.as_text(self.plan().layout, _workers(workers))

    def to_dot(self, workers: int | None = None) -> str:
        r"""The same as `explain`, as a drawing in Graphviz's language. It holds no records.

        >>> print((ad.distribute(0) * 4).to_dot(), end="")
        digraph adryad {
          node [shape=box];
          s0 [label="distribute(0)\nx4"];
        }
        """
        return describe.as_dot(self.plan().layout, _workers(workers))

    def __repr__(self) -> str:
        sizes = Counter([stage for stage, _ in self.vertices])
        return f"<Graph of {', '.join(f'{stage.program.name} x{n}' for stage, n in sizes.items())}>"


class _NoSuchCopy(GraphError, IndexError):
    """Being an IndexError lets a `for` loop run over the copies."""


def _workers(given: int | None) -> int:
    return in_force().workers if given is None else whole_number(given, "workers")


def _by_stage(vertices: Iterable[Vertex]) -> Iterable[tuple[Stage, list[Vertex]]]:
    held: dict[Stage, list[Vertex]] = {}
    for vertex in vertices:
        held.setdefault(vertex[0], []).append(vertex)
    return held.items()


def _repeated(
    stage: Stage, values: Sequence[Any] | None, places: Mapping[Vertex, int], count: int
) -> list[Any] | None:
    if values is None:
        return None
    return [values[index] for held, index in places if held is stage] * count


def _capture(program: Program) -> Program:
    if program.stock or isinstance(program.function, Captured):
        return program
    return replace(program, function=Captured(program.function, program.name, role="program"))


def _complete(programs: dict[Stage, Program]) -> dict[Stage, Program]:
    for each in programs.values():
        for name in each.required:
            if name not in each.arguments:
                raise GraphError(f"{each.name} needs the argument `{name}`; give it with `.bind({name}=...)`")
    return programs


def _union(graphs: list[Graph], bundles: list[Bundle], transports: Mapping[Vertex, str]) -> Graph:
    vertices = tuple(dict.fromkeys(chain.from_iterable(graph.vertices for graph in graphs)))
    if len(vertices) < sum(len(graph.vertices) for graph in graphs):
        bundles = distinct_edges(bundles)
        refuse_cycle(bundles)
    captured = {stage: each for graph in reversed(graphs) for stage, each in graph.programs().items()}
    return Graph(vertices, tuple(bundles), transports, _complete(captured))


def as_graph(value: Any) -> Graph:
    if isinstance(value, Graph):
        return value
    if hasattr(value, "to_graph"):
        raise GraphError("a dataset is not a graph; call its `to_graph()`")
    if callable(value):
        raise GraphError(f"{introspection.describe(value)} is not a graph; decorate it with `@ad.program`")
    if isinstance(value, (list, tuple)):
        raise GraphError(
            f"a {type(value).__name__} is not a graph; make one of several with `ad.merge(*graphs)`"
        )
    raise GraphError(f"expected a graph, not {type(value).__name__}")


def single(program: Program) -> Graph:
    return Graph(Stage(program, 1).vertices())


def program(function: Callable[..., AsyncIterator[Any]]) -> Graph:
    """Make a one-vertex graph of an async generator that takes its inputs and yields its records.

    The vertex holds a batch of its input, a buffer for each output, and whatever the function keeps.

    >>> @ad.program
    ... async def double(inputs):
    ...     async for n in inputs:
    ...         yield 2 * n
    >>> ad.from_graph(ad.range(3).to_graph() >> double).collect()
    [0, 2, 4]
    """
    name = introspection.describe(function)
    if not inspect.isasyncgenfunction(function):
        raise GraphError(f"{name} must be an async generator: write it with `async def`, and `yield` records")
    signature = signature_of(function, follow_wrapped=False)
    try:
        signature.bind_partial(None)
    except TypeError:
        raise GraphError(f"{name} must take its inputs first: `async def f(inputs, ...)`") from None
    _, *rest = signature.parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in rest)
    named = [each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    keywords = None if takes_any else {each.name for each in named}
    required = tuple([each.name for each in named if each.default is each.empty])
    return single(Program(name, function, keywords=keywords, required=required))


def merge(*graphs: Graph) -> Graph:
    """The union of graphs. A vertex or edge that several hold is one: that gives forks, joins and bypasses.

    Like any graph, it holds no records.

    >>> @ad.program
    ... async def double(inputs):
    ...     async for n in inputs:
    ...         yield 2 * n
    >>> read, last = ad.range(1, 3, partitions=1).to_graph(), double * 1
    >>> ad.from_graph(ad.merge(read | double | last, read | last)).collect()
    [4, 8, 2, 4]
    """
    if not graphs:
        raise GraphError("`merge` needs at least one graph")
    parts = [as_graph(graph) for graph in graphs]
    transports = {vertex: name for graph in parts for vertex, name in graph.next_transports.items()}
    return _union(parts, [bundle for graph in parts for bundle in graph.bundles], transports)
