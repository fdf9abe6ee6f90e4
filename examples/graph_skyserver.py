"""Dryad's SkyServer query, on a made-up sky: the objects that have a neighbour of nearly their colour.

U holds (object, colour) and N holds (object, neighbour), both partitioned and sorted by object.
X joins U and N; D distributes by neighbour; M merges; S sorts; Y joins with U again; H merges the results.

adryad local examples/graph_skyserver.py
"""

import asyncio
import random

import adryad as ad

OBJECTS = 20_000
SIMILAR = 0.05


def colour_of(star):
    return random.Random(star).random()


def neighbours_of(star):
    return random.Random(f"near {star}").sample(range(OBJECTS), 3)


def own_stars():
    return range(ad.context().index, OBJECTS, ad.context().count)


async def join(colours, records):
    """Each record with the colour of the object that it starts with. Both inputs are sorted by object."""
    star, colour = -1, None
    async for record in records:
        while star < record[0]:
            star, colour = await anext(colours)
        yield record, colour


@ad.program
async def U(inputs):
    yield ad.Batch((star, colour_of(star)) for star in own_stars())


@ad.program
async def N(inputs):
    yield ad.Batch((star, neighbour) for star in own_stars() for neighbour in neighbours_of(star))


@ad.program
async def X(inputs):
    async for (star, neighbour), colour in join(inputs[0], inputs[1]):
        yield neighbour, star, colour


@ad.program
async def D(inputs):
    ports = ad.context().outputs
    async for record in inputs:
        yield ad.To(record[0] % ports, record)


@ad.program
async def M(inputs):
    async for batch in inputs.merged().batches():
        yield ad.Batch(batch)


@ad.program
async def S(inputs):
    yield ad.Batch(sorted([record async for record in inputs]))


@ad.program
async def Y(inputs):
    pairs = join(inputs[0], inputs[1:].sorted(key=0))
    yield ad.Batch(sorted({star async for (_, star, own), other in pairs if abs(own - other) < SIMILAR}))


@ad.program
async def H(inputs):
    last = None
    async for star in inputs.sorted():
        if star != last:
            yield (last := star)


def skyserver(n=3):
    # Four sorters feed each Y. Sorter i gets the neighbours equal to i mod 4n, which lie in U's part i mod n.
    u, x, y = U * n, X * n, Y * n
    return ad.merge(u | x, u | y, N * n | x | D * n >> (M | S) * (4 * n) | y | H)


if __name__ == "__main__":
    print(*asyncio.run(ad.run_graph(skyserver())).records, sep="\n")
