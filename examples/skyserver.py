"""Dryad's SkyServer query, as a query: the objects that have a neighbour of nearly their colour.

It reads two CSV tables, with the columns `id,colour` and `id,neighbour`. With no paths, it makes up the sky
of graph_skyserver.py, which wires the same joins by hand.

adryad local examples/skyserver.py [OBJECTS NEIGHBOURS]
"""

import argparse
import random

import adryad as ad

OBJECTS = 20_000
SIMILAR = 0.05


def made_up_object(star):
    return {"id": star, "colour": random.Random(star).random()}


def made_up_neighbours(star):
    others = random.Random(f"near {star}").sample(range(OBJECTS), 3)
    return [{"id": star, "neighbour": other} for other in others]


parser = argparse.ArgumentParser(
    description="Print the objects that have a neighbour of nearly their colour."
)
parser.add_argument("objects", nargs="?", help="CSV with the columns id and colour")
parser.add_argument("neighbours", nargs="?", help="CSV with the columns id and neighbour")
options = parser.parse_args()
if options.neighbours:
    objects = ad.read_csv(options.objects, schema={"id": int, "colour": float})
    neighbours = ad.read_csv(options.neighbours, schema={"id": int, "neighbour": int})
elif options.objects:
    parser.error("give both the objects and the neighbours")
else:
    objects = ad.range(OBJECTS).map(made_up_object)
    neighbours = ad.range(OBJECTS).flat_map(made_up_neighbours)

lenses = (
    objects.join(neighbours, "id")
    .map(lambda match: match[0] | match[1])
    .join(objects, "neighbour", "id")
    .filter(lambda match: abs(match[0]["colour"] - match[1]["colour"]) < SIMILAR)
    .map(lambda match: match[0]["id"])
)
for star in lenses.distinct().sort():
    print(star)
