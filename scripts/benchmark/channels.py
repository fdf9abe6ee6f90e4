"""How fast records cross each transport, between two worker processes, beside what one would write by hand.

Times run from the writer's first record to the reader's last, so start-up counts on neither side.
The exception is the last comparison, which times whole jobs. Every answer is checked.
"""

import argparse
import asyncio
import multiprocessing
import socket
import sys
import time
from functools import partial

import numpy as np
import uvloop

import adryad as ad

MIB = 1 << 20
TUPLES_IN_BATCH = 4096
TRANSPORTS = ("file", "tcp", "shm")
processes = multiprocessing.get_context("spawn")


def run(graph):
    return asyncio.run(ad.run_graph(graph)).records


def checked(seconds, got, expected):
    if got != expected:
        sys.exit(f"channels: got {got}, and not {expected}")
    return seconds


def tuple_batches(count):
    batch = [(f"word{n}", n) for n in range(TUPLES_IN_BATCH)]
    return [batch] * (count // TUPLES_IN_BATCH)


def one_array():
    return np.arange(MIB // 8)


# Through adryad. The first record of each writer carries the time at which it began.


@ad.program
async def arrays(inputs, count):
    array = one_array()
    yield time.monotonic()
    for _ in range(count):
        yield array


@ad.program
async def count_bytes(inputs):
    began, size = await anext(inputs), 0
    async for array in inputs:
        size += array.nbytes
    yield time.monotonic() - began, size


@ad.program
async def tuples(inputs, count):
    batches = tuple_batches(count)
    yield time.monotonic()
    for batch in batches:
        yield ad.Batch(batch)


@ad.program
async def count_records(inputs):
    began, count = await anext(inputs), 0
    async for batch in inputs.batches():
        count += len(batch)
    yield time.monotonic() - began, count


def arrays_via(transport, count):
    return count / checked(*run(arrays.bind(count=count).via(transport) | count_bytes)[0], count * MIB)


def tuples_via(transport, count):
    return count / checked(*run(tuples.bind(count=count).via(transport) | count_records)[0], count)


# By hand.


def beside(target, arguments, read):
    writer = processes.Process(target=target, args=arguments)
    writer.start()
    try:
        return read()
    finally:
        writer.join()


def send_arrays(pipe, count):
    array = one_array()
    pipe.send(time.monotonic())
    for _ in range(count):
        pipe.send(array)


def arrays_via_pipe(count):
    ours, theirs = processes.Pipe()

    def read():
        began = ours.recv()
        size = sum(ours.recv().nbytes for _ in range(count))
        return time.monotonic() - began, size

    return count / checked(*beside(send_arrays, (theirs, count), read), count * MIB)


def stream_arrays(address, count):
    async def write():
        _, writer = await asyncio.open_connection(*address)
        data = memoryview(one_array()).cast("B")
        writer.write(np.float64(time.monotonic()).tobytes())
        for _ in range(count):
            writer.write(data)
            await writer.drain()
        writer.close()
        await writer.wait_closed()

    uvloop.run(write())


def arrays_via_uvloop(count):
    async def read(listener):
        reader, writer = await asyncio.open_connection(sock=listener.accept()[0], limit=4 * MIB)
        began, size = np.frombuffer(await reader.readexactly(8))[0], 0
        for _ in range(count):
            size += np.frombuffer(await reader.readexactly(MIB), np.int64).nbytes
        writer.close()
        return time.monotonic() - began, size

    with socket.create_server(("127.0.0.1", 0)) as listener:
        outcome = beside(stream_arrays, (listener.getsockname(), count), lambda: uvloop.run(read(listener)))
    return count / checked(*outcome, count * MIB)


def put_tuples(queue, count):
    batches = tuple_batches(count)
    queue.put(time.monotonic())
    for batch in batches:
        for record in batch:
            queue.put(record)


def tuples_via_queue(count):
    queue = processes.Queue()

    def read():
        began = queue.get()
        got = sum(len(queue.get()) // 2 for _ in range(count))
        return time.monotonic() - began, got

    return count / checked(*beside(put_tuples, (queue, count), read), count)


# Three generators, fused or chained by hand. Both run in a worker.


async def numbers(inputs, count):
    for n in range(count):
        yield n


async def triple(inputs):
    async for n in inputs:
        yield 3 * n


async def evens(inputs):
    async for n in inputs:
        if n % 2 == 0:
            yield n


@ad.program
async def add_up(inputs):
    began, total = time.monotonic(), 0
    async for batch in inputs.batches():
        total += sum(batch)
    yield time.monotonic() - began, total


@ad.program
async def by_hand(inputs, count):
    began, total = time.monotonic(), 0
    async for n in evens(triple(numbers(None, count))):
        total += n
    yield time.monotonic() - began, total


def chained(count, fused):
    three = ad.program(numbers).bind(count=count) | ad.program(triple) | ad.program(evens)
    graph = three | add_up if fused else by_hand.bind(count=count)
    return count / checked(*run(graph)[0], 3 * sum(range(0, count, 2)))


# What adryad chooses without `via`, against files. A one-to-one edge would be fused, so the reader has a
# second input. Its writer is idle, which leaves a core for each busy vertex even on a machine with two.


@ad.program
async def idle(inputs):
    yield None


@ad.program
async def count_all(inputs):
    yield sum([len(batch) async for batch in inputs.merged().batches()])


def whole_job(source, count, transport):
    sources = ad.merge(source.bind(count=count), idle)
    graph = (sources.via(transport) if transport else sources) >> count_all
    began = time.monotonic()
    (got,) = run(graph)
    return count / checked(time.monotonic() - began, got, count + 2)


def compare(title, unit, scale, repeats, baseline, *rivals):
    """Each contender is a name and a function; a rival also has its least ratio. Says whether all met it."""
    contenders = [baseline, *rivals]
    rounds = [[measure() for _, measure, *_ in contenders] for _ in range(repeats)]
    best = [max(rates) for rates in zip(*rounds, strict=True)]
    print(f"\n{title}\n  {baseline[0]:26}{best[0] / scale:10,.2f} {unit}")
    met = True
    for (name, _, least), rate in zip(rivals, best[1:], strict=True):
        ratio = rate / best[0]
        verdict = f"  target {least:.2f}x: {'met' if ratio >= least else 'MISSED'}" if least else ""
        print(f"  {name:26}{rate / scale:10,.2f} {unit}{ratio:9.2f}x{verdict}", flush=True)
        met &= ratio >= least
    return met


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench channels", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of data")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    options = parser.parse_args()
    mebibytes, plain = max(1, int(500 * options.scale)), max(2, int(2e6 * options.scale))
    small, few = (max(1, int(batches * options.scale)) * TUPLES_IN_BATCH for batches in (500, 15))
    gibibytes = partial(compare, "1 MiB arrays", "GiB/s", 1024, options.repeats)

    def millions(title, *contenders):
        return compare(title, "M/s", 1e6, options.repeats, *contenders)

    def automatic(source, count):
        return (
            ("file", partial(whole_job, source, count, "file")),
            ("automatic (shm)", partial(whole_job, source, count, None), 0),
        )

    with ad.local(workers=2):
        met = [
            gibibytes(
                ("multiprocessing.Pipe", partial(arrays_via_pipe, mebibytes)),
                ("shm", partial(arrays_via, "shm", mebibytes), 2),
                ("file", partial(arrays_via, "file", mebibytes), 0),
            ),
            gibibytes(
                ("bare uvloop stream", partial(arrays_via_uvloop, mebibytes)),
                ("tcp", partial(arrays_via, "tcp", mebibytes), 0.6),
            ),
            millions(
                "Small tuples",
                ("multiprocessing.Queue", partial(tuples_via_queue, few)),
                *[(name, partial(tuples_via, name, small), 10) for name in TRANSPORTS],
            ),
            millions(
                "Three generators, record by record",
                ("chained by hand", partial(chained, plain, fused=False)),
                ("fused", partial(chained, plain, fused=True), 1 / 1.5),
            ),
        ]
    with ad.local(workers=3):
        title = "A whole job without `via`"
        compare(f"{title}: arrays", "GiB/s", 1024, options.repeats, *automatic(arrays, mebibytes))
        millions(f"{title}: small tuples", *automatic(tuples, small))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
