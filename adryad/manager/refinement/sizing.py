"""Adaptive shuffle sizing: fine buckets are assigned to readers by what was really written."""

from itertools import accumulate, pairwise

from adryad.manager.model.tasks import Vertex
from adryad.manager.refinement import hot_keys
from adryad.wire.messages import Share

LEAST_WEIGHT = 16 << 20  # Below this, another vertex costs more than it evens out.
VERTICES_PER_WORKER = 4
TOLERANCE = 1.25


def shares(vertex: Vertex, workers: int) -> list[Share]:
    """All its inputs are cut at the same buckets, so a join's sides still meet."""
    division = vertex.task.division
    assert division
    dealt = [(bundle, place) for bundle, place in vertex.inputs if bundle.link.fit]
    buckets, fit = dealt[0][0].link.buckets, dealt[0][0].link.fit
    stage_weight = sum(bundle.weight for bundle, _ in dealt)
    target = min(fit, max(LEAST_WEIGHT, stage_weight // (VERTICES_PER_WORKER * workers)))
    if not division.by_key:
        return hot_keys.pieces(
            vertex, Share(0, 0), max(target, stage_weight // len(dealt[0][0].link.targets))
        )
    loads = [
        sum(bundle.loads()[place * buckets + bucket] for bundle, place in dealt) for bucket in range(buckets)
    ]
    found = []
    for low, high in pairwise(_cuts(loads, target)):
        whole = Share(low, high)
        found += hot_keys.pieces(vertex, whole, target) if high == low + 1 else [whole]
    return found


def _cuts(loads: list[int], target: int) -> list[int]:
    """Runs of buckets that weigh about the same, and not much over `target` unless one bucket does."""
    below = [0, *accumulate(loads)]
    even = below[-1] / max(1, -(-below[-1] // target))
    cuts = [0]
    for bucket, load in enumerate(loads):
        held = below[bucket] - below[cuts[-1]]
        heavy = max(load, loads[bucket - 1]) > TOLERANCE * target  # It must stand alone, to be cut up.
        if bucket and (
            heavy or (held and load and (held + load / 2 > even or held + load > TOLERANCE * target))
        ):
            cuts.append(bucket)
    return [*cuts, len(loads)]
