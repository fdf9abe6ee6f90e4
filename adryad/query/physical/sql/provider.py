"""Puts columnar operators in place of a plan's own. Partitions, shuffles and join methods stay as planned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adryad.expressions.datatypes import DataType
from adryad.graph.model import Packages
from adryad.operators.columnar import programs
from adryad.operators.columnar.fragment import Fragment
from adryad.operators.interpreted import partitioning
from adryad.operators.io.file_reading import read_pieces
from adryad.query.physical.plan import Branch, Held, InColumns, Operator, Physical, operator
from adryad.query.physical.sql.choice import Choice, function_of
from adryad.query.physical.sql.statements import NEEDING_ALL, STATEMENTS, Query

_PACKAGES = Packages(("duckdb", "numpy", "pyarrow"))


@dataclass
class _Run:
    """Operators in a row. The first may read files."""

    operators: list[Operator]
    query: Query


def provide(roots: Sequence[Physical], *, held: bool) -> list[Physical]:
    """With `held`, the results are for later jobs, and may stay columns."""
    choice = Choice(roots)
    made: dict[Physical, Physical] = {}
    as_records: dict[Physical, Physical] = {}
    open_runs: dict[Physical, _Run] = {}

    def records(plan: Physical) -> Physical:
        if plan not in choice.dtypes:
            return made[plan]
        if plan not in as_records:
            maker = operator("make records", programs.streaming, plan.properties, made[plan])
            as_records[plan] = _in_place_of(
                maker, "blocks.to_records", choice.dtypes[plan], like=partitioning.relay
            )
        return as_records[plan]

    for plan in choice.plans:
        function = function_of(plan)
        if isinstance(plan, Held):
            made[plan] = plan
        elif plan not in choice.dtypes:
            inputs = [made[each] if isinstance(plan, Branch) else records(each) for each in plan.inputs]
            made[plan] = replace(plan, inputs=tuple(inputs))
        elif isinstance(plan, Operator) and (function in STATEMENTS or function is read_pieces):
            source = plan.inputs[0] if plan.inputs else plan
            run = open_runs.pop(source, None) or _Run([], Query(choice.dtypes[source]))
            run.operators.append(plan)
            if function in STATEMENTS:
                run.query.inputs += [choice.dtypes[each] for each in plan.inputs[1:]]
                run.query.order_matters = plan not in choice.orderless
                STATEMENTS[plan.function](run.query, **plan.arguments)
            if _goes_on(plan, choice):
                open_runs[plan] = run
            else:
                made[plan] = _as_one(run, made)
        else:
            made[plan] = replace(plan, inputs=tuple(made[each] for each in plan.inputs))
            if isinstance(mover := made[plan], Operator) and function is not partitioning.relay:
                program = f"partitioning.{mover.function.__name__}"
                made[plan] = _in_place_of(mover, program, choice.dtypes[plan], like=mover.function)
    return [
        InColumns("kept as columns", root.properties, (made[root],), dtype=choice.dtypes[root])
        if held and root in choice.dtypes and not isinstance(root, Held)
        else records(root)
        for root in roots
    ]


def _goes_on(plan: Operator, choice: Choice) -> bool:
    """Whether its reader joins its query."""
    reader, *others = choice.readers[plan]
    if others or reader not in choice.dtypes or not isinstance(reader, Operator):
        return False
    return reader.function in STATEMENTS and reader.function not in NEEDING_ALL and reader.inputs[0] is plan


def _in_place_of(plan: Operator, program: str, dtype: DataType, like: Callable[..., Any]) -> Operator:
    arguments = {**plan.arguments, "program": program, "dtype": dtype}
    original = replace(plan, function=like, inputs=())
    return replace(plan, function=programs.streaming, arguments=arguments, merge=None, stands_for=original)


def _as_one(run: _Run, made: dict[Physical, Physical]) -> Operator:
    first, query = run.operators[0], run.query
    reads_files = first.function is read_pieces
    inputs = [*first.inputs[:1], *(source for each in run.operators for source in each.inputs[1:])]
    readings = [*first.readings[:1], *(how for each in run.operators for how in each.readings[1:])]
    in_python = tuple(
        (each.function, each.arguments, len(each.inputs)) for each in run.operators[reads_files:]
    )
    fragment = Fragment(
        tuple(query.inputs), query.record.dtype, query.finished(), in_python, first.function in NEEDING_ALL
    )
    program = "engine.scan_and_run" if reads_files else "engine.run_sql"
    return replace(
        first,
        name=f"SQL for {', '.join(each.name for each in run.operators)}",
        properties=run.operators[-1].properties,
        inputs=tuple(made[each] for each in inputs),
        readings=tuple(readings),
        function=programs.scanning if reads_files else programs.holding,
        arguments={**(first.arguments if reads_files else {}), "program": program, "fragment": fragment},
        needs=(_PACKAGES,),
        why="; ".join(each.why for each in run.operators if each.why),
        stands_for=first,
    )
