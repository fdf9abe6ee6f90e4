"""The graph language, and what a vertex can do."""

import asyncio
import contextlib
import heapq
import operator
import os
import random
import re
import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

import adryad as ad

EDGES = [None, "file", "tcp", "shm"]


async def records(graph):
    return (await ad.run_graph(graph)).records


def via(graph, transport):
    return graph.via(transport) if transport else graph


@ad.program
async def emit(inputs, items):
    for item in items:
        yield item


@ad.program
async def name(inputs, label="a"):
    yield f"{label}{ad.context().index}"


@ad.program
async def ports(inputs):
    yield [[record async for record in channel] for channel in inputs]


@ad.program
async def relay(inputs):
    async for record in inputs:
        yield record


@ad.program
async def numbers(inputs, stop=1000):
    for n in range(ad.context().index, stop, ad.context().count):
        yield n


@ad.program
async def total(inputs):
    yield sum([n async for n in inputs])


@ad.program
async def catch_all(inputs):
    with suppress(BaseException):
        yield [record async for record in inputs]


@ad.program
async def name_ports(inputs):
    for port in range(ad.context().outputs):
        yield ad.To(port, (ad.context().index, port))


# Operators


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (1, 3), (4, 1), (2, 5), (5, 2), (4, 6)])
async def test_pointwise(m, n):
    expected, used = [[] for _ in range(n)], [0] * m
    for edge in range(max(m, n)):
        expected[edge % n].append([(edge % m, used[edge % m])])
        used[edge % m] += 1
    assert await records(name_ports * m | ports * n) == expected


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 1), (1, 3), (3, 4)])
async def test_all_to_all(m, n):
    assert await records(name_ports * m >> ports * n) == [[[(i, j)] for i in range(m)] for j in range(n)]


async def test_copies_are_numbered_across_nesting():
    @ad.program
    async def place(inputs):
        yield ad.context().index, ad.context().count, ad.context().host

    assert await records(2 * (place * 3)) == [(index, 6, os.uname().nodename) for index in range(6)]
    assert await records((name * 2 >> ports) * 2) == [[["a0"], ["a1"]], [["a2"], ["a3"]]]


async def test_picking_copies():
    copies = (name | relay) * 5
    assert await records(ad.merge(copies[-1], copies[1:4:2], copies[::-1][2])) == ["a4", "a1", "a3", "a2"]
    assert await records(ad.merge(*copies) >> ports) == [[[f"a{index}"] for index in range(5)]]


async def test_a_shared_vertex_runs_once_and_gives_a_fork_a_join_and_a_bypass():
    @ad.program
    async def unique(inputs):
        yield os.urandom(8)

    ((through, bypass),) = await records(ad.merge(unique | relay | ports, unique | ports))
    assert through == bypass and len(through) == 1


async def test_ports_follow_the_order_of_writing():
    a, b, first, second = name.bind(label="a") * 2, name.bind(label="b"), ports.bind(), ports.bind()
    assert await records(ad.merge(b | ports, a | ports)) == [[["b0"], ["a0"], ["a1"]]]
    assert await records(ad.merge(a[1] | ports, b | ports, a[0] | ports)) == [[["a1"], ["b0"], ["a0"]]]
    graph = ad.merge(first, name_ports | second, name_ports | first)
    assert await records(graph) == [[[(0, 1)]], [[(0, 0)]]]


async def test_a_shared_edge_is_one():
    a, b = name * 3, ports * 2
    assert await records(ad.merge(a >> b, a >> b, a | b)) == [[["a0"], ["a1"], ["a2"]]] * 2
    assert await records(ad.merge(a[1] | b[0], a >> b)) == [
        [["a1"], ["a0"], ["a2"]],
        [["a0"], ["a1"], ["a2"]],
    ]
    assert "1 x tcp" in ad.merge(name | ports, name.via("tcp") | ports).explain()


async def test_operators_leave_their_operands_alone():
    source = numbers * 2
    assert await records(source.via("tcp")[0] | total) == [sum(range(0, 1000, 2))]
    assert "tcp" not in (source | total).explain()
    assert await records(source) == [*range(0, 1000, 2), *range(1, 1000, 2)]


async def test_bind_captures_at_once_and_each_copy_gets_its_own():
    @ad.program
    async def append(inputs, seen, extra=0):
        seen.append(ad.context().index + extra)
        yield seen

    seen = ["before"]
    bound = append.bind(seen=seen)
    seen.append("after")
    assert await records(bound * 5) == [["before", index] for index in range(5)]
    assert await records(bound.bind(extra=7)) == [["before", 7]]


async def test_a_long_chain():
    graph = numbers
    for _ in range(120):
        graph = graph | relay * 1
    assert await records(graph) == list(range(1000))


async def test_distribute_is_hash_partition():
    keys = [*range(50), *map(str, range(50)), None, 1.0, (1, None)]
    dealt = await records(emit.bind(items=keys) | ad.distribute() >> ports * 3)
    hashed = ad.from_iterable(keys, partitions=1).hash_partition(None, n=3)
    assert [part for (part,) in dealt] == hashed.apply_partitions(lambda part: [list(part)]).collect()


# Writing


@pytest.mark.parametrize("transport", EDGES)
async def test_markers_keep_the_order_of_each_port(transport):
    @ad.program
    async def mixed(inputs):
        for n in range(3000):
            yield ad.To(n % 3, n) if n % 5 else n
        yield ad.To(np.int64(1), ad.Batch(str(n) for n in range(9000)))
        yield ad.Batch([])
        yield ad.Batch(["all", ad.To(2, "two"), ad.Batch(["nested"])])

    expected = [[n for n in range(3000) if n % 3 == port or not n % 5] for port in range(3)]
    expected[0] += ["all", "nested"]
    expected[1] += [*map(str, range(9000)), "all", "nested"]
    expected[2] += ["all", "two", "nested"]
    with ad.local(workers=4):
        assert await records(via(mixed, transport) | ports * 3) == [[part] for part in expected]


@pytest.mark.parametrize("transport", EDGES)
async def test_records_keep_their_types(transport):
    @dataclass
    class Point:
        x: int

    @ad.program
    async def change(inputs):
        async for record in inputs:
            if isinstance(record, np.ndarray):
                record += 1
            yield record

    plain = [Point(1), (1, 2), [], {0: [1]}, None, b"", np.int8(3)]
    *got, array = await records(via(emit.bind(items=[*plain, np.arange(2_000_000)]), transport) | change)
    assert got == plain and list(map(type, got)) == list(map(type, plain))
    assert np.array_equal(array, np.arange(2_000_000) + 1)


async def test_a_batchs_list_may_be_reused():
    @ad.program
    async def reuse(inputs):
        held = []
        for n in range(100):
            held[:] = [n, n]
            yield ad.Batch(held)

    assert await records(reuse) == sorted(list(range(100)) * 2)


@pytest.mark.parametrize("transport", EDGES)
async def test_counters_count_once_whatever_the_retries(transport):
    @ad.program
    async def counted(inputs):
        for n in range(100):
            ad.context().counter("made").add()
            yield n

    @ad.program
    async def flaky(inputs):
        async for n in inputs:
            await asyncio.to_thread(lambda n=n: ad.context().counter("sum").add(n / 2))
        if ad.context().attempt < 3:
            raise OSError("not yet")
        yield ad.context().attempt

    result = await ad.run_graph(via(counted, transport) | flaky)
    assert (result.records, result.counters) == ([3], {"made": 100, "sum": sum(range(100)) / 2})


# Reading


async def test_picking_inputs():
    @ad.program
    async def pick(inputs):
        yield len(inputs), len(inputs[1:3])
        for part in (inputs[-1], inputs[1:3], inputs, inputs):
            yield [record async for record in part]

    assert await records(name * 5 >> pick) == [(5, 2), ["a4"], ["a1", "a2"], ["a0", "a3"], []]


@pytest.mark.parametrize("transport", EDGES)
async def test_ways_of_reading_can_be_mixed(transport):
    @ad.program
    async def mixed(inputs):
        async for n in inputs:
            yield n
            if n == 10:
                break
        async for n in inputs.merged():
            yield n
            if n == 100:
                break
        async for n in inputs:
            yield n
            yield await anext(inputs)
            if n > 5000:
                async for batch in inputs.batches():
                    for each in batch:
                        yield each

    assert await records(via(numbers.bind(stop=20_000), transport) | mixed) == list(range(20_000))


@pytest.mark.parametrize("transport", EDGES)
async def test_several_tasks_can_share_an_input(transport):
    @ad.program
    async def pool(inputs):
        got = []

        async def work():
            while (n := await anext(inputs, None)) is not None:
                got.append(n)
                await asyncio.sleep(0)

        await asyncio.gather(*[work() for _ in range(8)])
        yield sorted(got)

    assert await records(via(numbers.bind(stop=10_000), transport) | pool) == [list(range(10_000))]


@pytest.mark.parametrize("view", [lambda inputs: inputs, ad.Inputs.merged, ad.Inputs.sorted])
@pytest.mark.parametrize("transport", [None, "shm"])
async def test_a_read_that_times_out_loses_nothing(transport, view, tmp_path):
    @ad.program
    async def held_up(inputs):
        while not (tmp_path / "timed out").exists():
            await asyncio.sleep(0.001)
        for n in range(100):
            yield n

    @ad.program
    async def impatient(inputs):
        source = view(inputs)
        try:
            yield await asyncio.wait_for(anext(source), 0.01)
        except TimeoutError:
            (tmp_path / "timed out").touch()
        yield [n async for n in source]

    assert await records(via(held_up, transport) | impatient) == [list(range(100))]


@pytest.mark.parametrize("reverse", [False, True])
async def test_sorted_is_a_stable_merge(reverse):
    @ad.program
    async def merge(inputs):
        async for batch in inputs.sorted(key=0, reverse=reverse).batches():
            yield ad.Batch(batch)

    rng = random.Random(0)
    runs = [
        sorted([(rng.randrange(keys), port, n) for n in range(size)], key=lambda r: r[0], reverse=reverse)
        for port, (size, keys) in enumerate([(9000, 3), (0, 1), (9000, 500), (1, 2), (6000, 3)])
    ]
    graph = ad.merge(*[emit.bind(items=run) for run in runs]) >> merge
    assert await records(graph) == list(heapq.merge(*runs, key=lambda r: r[0], reverse=reverse))


async def test_sorted_over_many_short_inputs():
    @ad.program
    async def short(inputs):
        index = ad.context().index
        for n in range(index * 7 % 90):
            yield n // 3, index

    @ad.program
    async def merge(inputs):
        yield [pair async for pair in inputs.sorted(key=0)]

    assert await records(short * 40 >> merge) == [sorted(await records(short * 40))]


async def test_sorted_refuses_an_input_that_is_not():
    @ad.program
    async def merge(inputs):
        yield [n async for n in inputs.sorted()]

    with pytest.raises(ad.JobFailed, match="input 1"):
        await records(ad.merge(emit.bind(items=[1, 2]), emit.bind(items=[2, 1])) >> merge)


# Fusion


class Library:
    """Code that the look at a program's own text does not reach."""

    def pack(self, items):
        return operator.attrgetter("Batch")(ad)(items)

    async def swallow(self, inputs):
        try:
            return [n async for n in inputs]
        except Exception:
            return []


async def test_fused_vertices_share_a_process_and_run_once(jobs):
    @ad.program
    async def pid(inputs):
        async for record in inputs:
            yield record
        yield os.getpid()

    first, *others = await records(pid * 1 | pid * 1 | pid * 1)
    assert others == [first, first]
    assert [(job["vertices"], job["attempts"]) for job in jobs()] == [(1, 1)]


async def test_a_marker_from_a_library_restarts_the_vertex_without_counting_as_a_failure():
    library = Library()

    @ad.program
    async def hidden(inputs):
        ad.context().counter("runs").add()
        yield ad.context().attempt
        yield library.pack([2, 3])

    result = await ad.run_graph(hidden | relay)
    assert (result.records, result.counters, result.stats["attempts"]) == ([1, 2, 3], {"runs": 1}, 2)


async def test_batches_inside_a_loop_over_records_miss_nothing():
    @ad.program
    async def nested(inputs):
        async for n in inputs:
            yield n
            async for batch in inputs.batches():
                for each in batch:
                    yield each
                break

    assert await records(numbers | nested) == list(range(1000))


@pytest.mark.parametrize("transport", EDGES)
async def test_a_consumer_cannot_swallow_its_producers_failure(transport):
    library = Library()

    @ad.program
    async def broken(inputs):
        yield 1
        raise KeyError("mine")

    @ad.program
    async def careless(inputs):
        yield await library.swallow(inputs)

    with pytest.raises(ad.JobFailed, match=r"^broken at") as failure:
        await records(via(broken, transport) | careless)
    assert repr(failure.value.__cause__) == "KeyError('mine')"


async def test_each_fused_vertex_has_its_own_context():
    @ad.program
    async def place(inputs):
        async for record in inputs:
            yield record
        yield ad.Batch((ad.context().index, ad.context().count, ad.context().outputs) for _ in range(1))

    got = await records((place * 3)[2] | (place * 5)[1] | ports * 2)
    assert got == [[[(2, 3, 1), (1, 5, 2)]]] * 2


# Encapsulation


async def test_encapsulate_is_one_vertex_with_the_same_answer():
    inner = (relay * 2).via("tcp") | ad.distribute() * 2 >> total * 3
    result = await ad.run_graph(numbers * 4 | ad.encapsulate(inner))
    assert result.records == await records(numbers * 4 | inner)
    assert result.stats["vertices"] == 5


async def test_encapsulate_deals_inputs_pointwise_and_shares_outputs():
    assert await records(name * 3 >> ad.encapsulate(ports * 2)) == [[["a0"], ["a2"]], [["a1"]]]
    assert await records(name * 2 >> ad.encapsulate(ports * 3)) == [[["a0"]], [["a1"]], [["a0"]]]
    assert await records(ad.encapsulate(name_ports * 2) >> ports * 2) == [
        [[(0, port), (1, port)]] for port in range(2)
    ]


async def test_copies_of_an_encapsulated_graph_differ():
    rng = random.Random(1)

    @ad.program
    async def draw(inputs):
        yield rng.random()

    nested = ad.encapsulate(ad.encapsulate(numbers * 2) * 2 >> total)
    assert sum(await records(nested * 3)) == sum(range(1000))
    assert len(set(await records(ad.encapsulate(draw * 2) * 3))) == 6


# Refusals


def plain_generator(inputs):
    yield 1


async def coroutine(inputs):
    return 1


async def no_inputs():
    yield 1


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: relay | relay, "`f * 1`"),
        (lambda: ad.merge(relay | total, total | ports, ports | relay), "cycle"),
        (lambda: ad.program(plain_generator), "`async def`"),
        (lambda: ad.program(coroutine), "`yield`"),
        (lambda: ad.program(no_inputs), "async def f(inputs"),
        (lambda: relay.via("udp"), "'file', 'tcp', 'shm'"),
        (lambda: relay >= total, "`a | b`"),
        (lambda: relay ^ 2, "`g * n`"),
        (lambda: relay * 0, "at least 1"),
        (lambda: relay * 1.5, "whole number"),
        (lambda: (relay * 2)[2], "count from 0"),
        (lambda: (relay * 2)[2:], "picks none"),
        (lambda: relay[0], "`graph * n`"),
        (lambda: relay | coroutine, "`@ad.program`"),
        (lambda: coroutine >> relay, "`@ad.program`"),
        (lambda: relay | ad.range(3), "`to_graph()`"),
        (lambda: ad.merge(), "at least one"),
        (lambda: relay.bind(size=1), "no argument `size`"),
        (lambda: (name * 2).bind(label="b"), "bind first"),
        (lambda: emit | relay, "`.bind(items=...)`"),
        (lambda: emit.explain(), "`.bind(items=...)`"),
        (lambda: ad.merge(name.via("tcp") | relay, name.via("shm") | relay), "the same transport"),
        (ad.context, "inside a vertex"),
    ],
)
def test_mistakes_are_refused_with_their_cure(mistake, cure):
    with pytest.raises(ad.UsageError, match=re.escape(cure)):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda inputs: ad.To(2, "x"), "no output 2: this vertex has 2"),
        (lambda inputs: ad.To(-1, "x"), "no output -1"),
        (lambda inputs: ad.To("0", ad.Batch([])), "no output '0'"),
        (lambda inputs: ad.To(0, ad.To(1, "x")), "inside another"),
        (lambda inputs: inputs[1], "no input 1: this vertex has 1"),
    ],
)
async def test_a_wrong_port_fails_at_once_and_names_the_vertex(mistake, cure):
    @ad.program
    async def wrong(inputs):
        yield mistake(inputs)

    with pytest.raises(ad.JobFailed, match=r"^wrong at test_graphs.py:\d+ failed on \S+:") as failure:
        await records(name | wrong | relay * 2)
    assert cure in str(failure.value.__cause__)
    assert ", in wrong" in str(failure.value)


# Descriptions


def test_explain_and_to_dot():
    graph = (numbers * 2).via("tcp") | relay * 2 | ad.distribute() * 2 >> total * 3
    text, dot = (re.sub(r" at \S+:\d+|\(\w*\)", "", each) for each in (graph.explain(), graph.to_dot()))
    assert text.splitlines() == [
        "stage 0 x2: numbers",
        "stage 1 x2: fused: relay | " + text.splitlines()[1].rpartition("| ")[2],
        "  <- stage 0: pointwise, 2 x tcp",
        "stage 2 x3: total",
        "  <- stage 1: all-to-all, 6 x file",
    ]
    assert 's1 -> s2 [label="all-to-all, 6 x file"];' in dot and dot.startswith("digraph")
    assert "note: the tcp channels" in graph.explain(workers=1)


@pytest.mark.parametrize(
    "error", [SystemExit(0), asyncio.CancelledError(), StopAsyncIteration(), GeneratorExit()]
)
@pytest.mark.parametrize("reader", [relay, ports, catch_all, ad.distribute()], ids=range(4))
async def test_no_exception_passes_for_the_end_of_a_fused_producer(error, reader):
    @ad.program
    async def broken(inputs):
        yield 1
        raise error

    with pytest.raises(ad.JobFailed):
        await records(broken | reader)


async def test_a_counter_may_be_named_by_any_value():
    @ad.program
    async def tally(inputs, amount):
        for name in (404, 404, "404", "caf\udce9"):
            ad.context().counter(name).add(amount)
        yield

    assert (await ad.run_graph(tally.bind(amount=1))).counters == {"404": 3, "caf\\udce9": 1}


async def test_a_program_that_swallows_its_cancellation_is_still_stopped():
    @ad.program
    async def stubborn(inputs):
        yield 1
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        while True:
            yield 2

    @ad.program
    async def impatient(inputs):
        yield await anext(inputs)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(anext(inputs), 0.05)

    assert (await ad.run_graph(stubborn | impatient)).records == [1]


async def test_slips_of_the_pen_are_answered_with_the_cure():
    @ad.program
    async def plain_loop(inputs):
        for record in inputs:
            yield record

    for slip, cure in [
        (lambda: plain_loop + plain_loop, "ad.merge"),
        (lambda: ad.merge([plain_loop]), r"\*graphs"),
        (lambda: (plain_loop * 2)["first"], "by number"),
        (lambda: plain_loop.via(["tcp"]), "Use one of"),
        (lambda: plain_loop.explain(workers=-1), "at least 1"),
    ]:
        with pytest.raises(ad.UsageError, match=cure):
            slip()
    with pytest.raises(ad.JobFailed, match="`async for`"):
        await ad.run_graph(ad.range(1).to_graph() | plain_loop)


def test_only_a_fused_programs_own_loop_runs_its_producer_directly():
    @ad.program
    async def caller(inputs):
        yield sys._getframe(1).f_code.co_name

    @ad.program
    async def statement(inputs):
        async for name in inputs[0]:
            yield name

    @ad.program
    async def comprehension(inputs):
        yield "".join([name async for name in inputs])

    async def helper(names):
        async for name in names:
            yield name

    @ad.program
    async def delegating(inputs):
        async for name in helper(aiter(inputs)):
            yield name

    assert ad.from_graph(caller | statement).collect() == ["statement"]
    assert ad.from_graph(caller | comprehension).collect() == ["comprehension"]
    assert ad.from_graph(caller | delegating).first() not in ("delegating", "helper")
