"""Dryad's query histogram, in its naive shape and its efficient one. A log's line is `user<TAB>query`.

adryad local examples/graph_histogram.py naive|efficient LOG ...
"""

import argparse
import asyncio

import adryad as ad


@ad.program
async def read(inputs, paths):
    with open(paths[ad.context().index], encoding="utf-8") as lines:
        yield ad.Batch(lines)


@ad.program
async def parse(inputs):
    async for line in inputs:
        yield line.rstrip("\n").partition("\t")[2], 1


@ad.program
async def sort(inputs):
    yield ad.Batch(sorted([pair async for pair in inputs]))


@ad.program
async def merge_sort(inputs):
    async for pairs in inputs.sorted(key=0).batches():
        yield ad.Batch(pairs)


@ad.program
async def count(inputs):
    last, total = None, 0
    async for query, times in inputs:
        if query != last and total:
            yield last, total
            total = 0
        last, total = query, total + times
    if total:
        yield last, total


def naive(paths, reducers=3):
    """Each log has a sorter for every reducer, so there are logs x reducers of them, and as many files."""
    mappers = (read.bind(paths=paths) | parse | ad.distribute(0) | (sort | count) * reducers) * len(paths)
    return mappers | (merge_sort | count) * reducers


def efficient(paths):
    """Each log is counted before it is distributed. The manager adds the rest as it sees the sizes.

    On a cluster it merges counts by daemon and by rack, and it runs as many reducers as their input needs.
    """
    total = merge_sort | count
    mappers = (read.bind(paths=paths) | parse | sort | count | ad.distribute(0)) * len(paths)
    return mappers.merged_by(total, commutative=True) >> total.sized(up_to=16)


if __name__ == "__main__":
    shapes = {"naive": naive, "efficient": efficient}
    parser = argparse.ArgumentParser(description="Count how often each query was made.")
    parser.add_argument("shape", choices=shapes)
    parser.add_argument("logs", nargs="+")
    options = parser.parse_args()
    for query, times in sorted(asyncio.run(ad.run_graph(shapes[options.shape](options.logs))).records):
        print(times, query)
