"""Rewrites of a running graph: dividing a vertex, and adding a merge. Each is a journal entry."""

from msgspec.structs import replace

from adryad.graph.layout import Task
from adryad.manager import lineage
from adryad.manager.model.job import Job
from adryad.manager.model.tasks import Bundle, Gang, Product, Vertex
from adryad.manager.refinement.trees import LEVELS
from adryad.wire.messages import Share


def _new_vertex(job: Job, task: Task, rank: int) -> Vertex:
    gang = Gang(job, len(job.gangs), rank=rank)
    gang.members.append(vertex := Vertex(len(job.vertices), job.stages[task.stage], task, gang))
    job.gangs.append(gang)
    job.vertices.append(vertex)
    return vertex


def divide(job: Job, vertex: Vertex, shares: list[Share], why: str) -> list[Gang]:
    """The vertex keeps the first share, and new copies take the rest. Their outputs follow its own."""
    vertex.share = shares[0]
    job.refinements[f"{vertex.stage.name}: {why}"] += len(shares) - 1
    added = []
    for share in shares[1:]:
        copy = _new_vertex(job, vertex.task, vertex.gang.rank)
        copy.share, copy.gang.promised = share, vertex.gang.promised
        for bundle, place in vertex.inputs:
            copy.inputs.append((bundle, place))
            bundle.targets.append(copy)
        for bundle, original in vertex.outputs:
            assert original
            product = Product(copy, [bundle], (original.order[0], share.low, share.piece))
            copy.outputs.append((bundle, product))
            bundle.sources.append(copy)
            bundle.add(product)
        added.append(copy.gang)
    # After a journal was cut short, a later job may be waiting for outputs that are still being divided.
    for later in job.needed_by:
        lineage.attach(later)
    return added


def insert_merge(job: Job, bundle: Bundle, members: list[Product], level: int) -> Gang:
    """A vertex that merges these products, port by port. Its own product takes their place in the bundle."""
    task = bundle.link.merge
    assert task
    first = members[0]
    merger = _new_vertex(job, task, first.vertex.gang.rank)
    job.refinements[f"{merger.stage.name}: added to merge within a {LEVELS[level]}"] += 1
    link = replace(bundle.link, merge=None)
    inner = Bundle(job, len(job.bundles), link, [each.vertex for each in members], [merger], feeds_merge=True)
    job.bundles.append(inner)
    for product in members:
        product.bundles[0] = inner
        bundle.marks -= product.mark
        inner.add(product)
    inner.recount()
    merger.inputs.append((inner, 0))
    merged = Product(merger, [bundle], first.order, level=level + 1)
    merger.outputs.append((bundle, merged))
    bundle.add(merged)
    return merger.gang
