"""Which operators the manager may run as several vertices, each on a share of one partition.

It may do so wherever the shares' outputs, one after another, are as good as the output of the whole.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from adryad.graph.division import draws_numbers
from adryad.graph.model import Divides
from adryad.operators.interpreted import batchwise, grouping, joining, partitioning, positions, sorting
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.steps import run_steps
from adryad.operators.io import file_writing
from adryad.query.dag import walk
from adryad.query.physical.plan import Concatenation, Operator, Physical

_ANYWHERE = {
    by_key.combine,
    by_key.fold_partition,
    batchwise.map_batches,
    batchwise.select,
    partitioning.partition_by_hash,
    partitioning.pick,
    partitioning.pick_branch,
    partitioning.relay,
    joining.broadcast_join,
    joining.cross,
    positions.sample_afresh,
    run_steps,
    sorting.partition_by_range,
    sorting.keep_best,
    sorting.sample_keys,
    file_writing.write_parts,
}
_BETWEEN_KEYS = {by_key.merge, grouping.fold_groups, grouping.map_groups, joining.merge_join}


def divides(plan: Operator) -> Divides | None:
    plan = plan.stands_for or plan
    function, arguments = plan.function, plan.arguments
    if plan.items is not None:
        return Divides("item") if plan.divisible else None
    if plan.divisible:
        return Divides("anywhere")
    if function is joining.hash_join:
        rules = arguments["rules"]
        # A side can be cut up unless the other must know what has matched it in all the pieces.
        sides = (0,) * (not rules.lone_builds) + (1,) * (rules.output == "pairs" and not rules.lone_probes)
        return Divides("key", sides)
    if function is sorting.sort_partition:
        return Divides("key", (0,), sorts=True)
    if function in _BETWEEN_KEYS:
        return Divides("key")
    is_table = function is file_writing.write_parts and arguments["to"].format.name == "write_table"
    is_limited = function is run_steps and arguments["limit"] is not None
    return Divides("anywhere") if function in _ANYWHERE and not is_table and not is_limited else None


def rigid_origins(roots: Sequence[Physical], *, kept: bool) -> set[Any]:
    """Those of the sources and shuffles whose readers cannot be divided, so that the plan must give enough.

    With `kept`, the partitions of the roots are themselves what is wanted.
    """
    plans = list(walk(roots))
    readers: defaultdict[Physical, list[tuple[Physical, str]]] = defaultdict(list)
    for plan in plans:
        hows = plan.readings if isinstance(plan, Operator) else ("own",) * len(plan.inputs)
        for source, how in zip(plan.inputs, hows, strict=True):
            readers[source].append((plan, how))
    rigid = _seeded_sources(plans)
    for plan in plans:
        if isinstance(plan, Operator) and plan.origin and plan.origin not in rigid:
            stage: list[Physical] = [plan]
            members = set(stage)
            for each in stage:
                feeders = zip(each.inputs, getattr(each, "readings", ()), strict=False)
                for other, how in (*readers[each], *feeders):
                    if how == "own" and other not in members:
                        stage.append(other)
                        members.add(other)
            if any(not each.inputs for each in stage[1:]) or not all(
                _can_divide(each, readers[each], each in roots, kept) for each in stage
            ):
                rigid.update(each.origin for each in stage if isinstance(each, Operator) and each.origin)
    return rigid


def _seeded_sources(plans: list[Physical]) -> set[Any]:
    """The origins of sources that lead to a random generator. Their splits stay whole, so that it repeats."""
    drawing: list[Physical] = [
        plan
        for plan in plans
        if isinstance(plan, Operator) and draws_numbers((plan.function, *plan.arguments.values()))
    ]
    return {each.origin for each in walk(drawing) if isinstance(each, Operator) and each.items} - {None}


def _can_divide(plan: Physical, readers: list[tuple[Physical, str]], is_root: bool, kept: bool) -> bool:
    if isinstance(plan, Concatenation):
        return len(plan.inputs) == 1 and len(readers) + is_root == 1 and not (is_root and kept)
    if not isinstance(plan, Operator) or not divides(plan) or (is_root and kept):
        return False
    fused = len(readers) + is_root == 1 and not plan.branches
    limited = any(isinstance(reader, Operator) and reader.enough for reader, _ in readers)
    inputs_follow = all(how in ("own", "all") or (how == "dealt" and plan.sized) for how in plan.readings)
    return inputs_follow and not limited and (fused or all(how != "own" for _, how in readers))
