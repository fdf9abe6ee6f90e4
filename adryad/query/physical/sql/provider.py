"""Rewrites a physical plan to use columnar operators, with an edge wherever rows and columns meet.

Partitions, shuffles and join methods stay as planned.
"""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache

from adryad.graph.model import Packages
from adryad.operators.columnar import PACKAGES, programs
from adryad.operators.columnar.fragment import Fragment
from adryad.query.physical import kernels
from adryad.query.physical.plan import Branch, Held, Kernel, Operator, Physical, kernel_of
from adryad.query.physical.sql.choice import Choice
from adryad.query.physical.sql.edges import through_columns, to_rows
from adryad.query.physical.sql.statements import NEEDING_ALL, STATEMENTS, Query


class PartitionColumnsByHash(kernels.PartitionByHash, frozen=True):
    run = staticmethod(programs.partition_by_hash)


class PartitionColumnsByRange(kernels.PartitionByRange, frozen=True):
    run = staticmethod(programs.partition_by_range)


class SampleColumnKeys(kernels.SampleKeys, frozen=True):
    run = staticmethod(programs.sample_keys)


_MOVERS: dict[type, type[Kernel]] = {
    kernels.PartitionByHash: PartitionColumnsByHash,
    kernels.PartitionByRange: PartitionColumnsByRange,
    kernels.SampleKeys: SampleColumnKeys,
}


@dataclass
class _Chain:
    """The operators that will be one fragment, and their query so far. The first may read files."""

    operators: list[Operator]
    query: Query


def provide(roots: Sequence[Physical], *, held: bool) -> list[Physical]:
    """With `held`, the results are for later jobs, and may stay columns."""
    choice = Choice(roots)
    made: dict[Physical, Physical] = {}
    open_chains: dict[Physical, _Chain] = {}

    @cache
    def as_rows(plan: Physical) -> Physical:
        return to_rows(made[plan]) if made[plan].columns else made[plan]

    for plan in choice.plans:
        kernel_class = type(kernel_of(plan))
        if isinstance(plan, Held):
            made[plan] = plan
        elif plan not in choice.dtypes:
            inputs = [made[each] if isinstance(plan, Branch) else as_rows(each) for each in plan.inputs]
            made[plan] = through_columns(replace(plan, inputs=tuple(inputs)))
        elif isinstance(plan, Operator) and kernel_class in (*STATEMENTS, kernels.ReadPieces):
            source = plan.inputs[0] if plan.inputs else plan
            chain = open_chains.pop(source, None) or _Chain([], Query(choice.dtypes[source]))
            chain.operators.append(plan)
            if kernel_class in STATEMENTS:
                chain.query.inputs += [choice.dtypes[each] for each in plan.inputs[1:]]
                chain.query.order_matters = plan not in choice.orderless
                STATEMENTS[kernel_class](chain.query, plan.kernel)
            if _goes_on(plan, choice):
                open_chains[plan] = chain
            else:
                made[plan] = _as_one(chain, made)
        else:
            mover = replace(plan, inputs=tuple(made[x] for x in plan.inputs), columns=choice.dtypes[plan])
            if isinstance(mover, Operator) and kernel_class in _MOVERS:
                mover = replace(mover, kernel=_MOVERS[kernel_class](**mover.kernel.arguments), merge=None)
            made[plan] = mover
    return [made[root] if held and not isinstance(root, Held) else as_rows(root) for root in roots]


def _goes_on(plan: Operator, choice: Choice) -> bool:
    """Whether its reader joins its query."""
    reader, *others = choice.readers[plan]
    if others or reader not in choice.dtypes or not isinstance(reader, Operator):
        return False
    return (
        type(reader.kernel) in STATEMENTS
        and not isinstance(reader.kernel, NEEDING_ALL)
        and reader.inputs[0] is plan
    )


def _as_one(chain: _Chain, made: dict[Physical, Physical]) -> Operator:
    first, query = chain.operators[0], chain.query
    reads_files = isinstance(first.kernel, kernels.ReadPieces)
    inputs = [*first.inputs[:1], *(source for each in chain.operators for source in each.inputs[1:])]
    readings = [*first.readings[:1], *(how for each in chain.operators for how in each.readings[1:])]
    in_python = tuple(
        (each.kernel.run, each.kernel.arguments, len(each.inputs)) for each in chain.operators[reads_files:]
    )
    fragment = Fragment(
        tuple(query.inputs),
        query.record.dtype,
        query.finished(),
        in_python,
        isinstance(first.kernel, NEEDING_ALL),
    )
    return replace(
        first,
        name=f"SQL for {', '.join(each.name for each in chain.operators)}",
        properties=chain.operators[-1].properties,
        inputs=tuple(made[each] for each in inputs),
        readings=tuple(readings),
        kernel=kernels.RunSql(fragment, first.kernel),
        needs=(Packages(PACKAGES),),
        columns=fragment.output,
        why="; ".join(each.why for each in chain.operators if each.why),
    )
