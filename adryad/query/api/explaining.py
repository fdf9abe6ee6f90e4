"""`explain()`: a query's logical plan, its physical plan and its stages, as text."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from adryad.query.dag import HasInputs, walk
from adryad.query.logical import stateful
from adryad.query.logical.plan import Node
from adryad.query.logical.record_types import check
from adryad.query.optimizer.pipeline import optimize
from adryad.query.physical.kernels import CombineColumns, ReadRows, RunSql
from adryad.query.physical.plan import Operator, Physical, kernel_of
from adryad.settings import Settings

_READINGS = {"own": "", "all": "all of ", "span": "a span of ", "shuffled": "its share of "}


def explain(written: Node, known: Node, settings: Settings) -> str:
    """`known` is the same plan, reading whatever is persisted by now."""
    check(walk([written]))
    stateful.check(walk([known]))
    lowered = optimize([known], settings)
    sections = {
        "As written:": _listing([written], _as_written),
        "As it will run:": _listing(lowered.plans, _as_planned),
        "Stages:": lowered.graph.explain(settings.workers).splitlines(),
    }
    return "\n".join(
        line for title, lines in sections.items() for line in (title, *(f"  {x}" for x in lines))
    )


def _listing[N: HasInputs](roots: Sequence[N], describe: Callable[[N, list[str]], str]) -> list[str]:
    numbers = {each: f"#{number}" for number, each in enumerate(walk(roots), 1)}
    return [f"{label} {describe(each, [numbers[s] for s in each.inputs])}" for each, label in numbers.items()]


def _as_written(current: Node, inputs: list[str]) -> str:
    return f"{current} <- {', '.join(inputs)}" if inputs else str(current)


def _as_planned(plan: Physical, inputs: list[str]) -> str:
    why = ""
    if isinstance(plan, Operator):
        inputs = [_READINGS[how] + label for how, label in zip(plan.readings, inputs, strict=True)]
        why = plan.why and f", because {plan.why}"
    form = f", as columns of {plan.columns}" if plan.columns else ""
    line = f"{plan.name}{' <- ' if inputs else ''}{', '.join(inputs)}{why}  [{plan.properties}{form}]"
    if isinstance(kernel := kernel_of(plan), RunSql):
        return "\n       ".join([line, *kernel.fragment.sql().split("\n")])
    if isinstance(kernel, CombineColumns):
        first, *_ = next(iter(kernel.fragments.values()))
        return "\n       ".join([line, *first.sql().split("\n")])
    if isinstance(plan, Operator) and plan.items and isinstance(kernel, ReadRows):
        # Partitions differ only in their values, so each text is shown once, with the first of those.
        statements: dict[str, Any] = {}
        for text, values in chain.from_iterable(plan.items):
            statements.setdefault(text, values)
        shown = [f"{text}{f'  -- {values!r:.200}' if values else ''}" for text, values in statements.items()]
        return "\n       ".join(
            [line, *(each.replace(" \n", " ").replace("\n", "\n       ") for each in shown)]
        )
    return line
