"""Columns that nothing uses are not read, nor fields computed. A function may use any part of its record."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from adryad.expressions.terms import Path, Term
from adryad.query.logical import joins, keyed, positional
from adryad.query.logical.plan import Node, fold, walk
from adryad.query.logical.record_kinds import PASSING, selectors_of
from adryad.query.logical.recordwise import Step, steps

WHOLE: frozenset[Path] = frozenset({()})
_FOLDING = (keyed.aggregate, keyed.aggregate_in_order, keyed.fold_all, keyed.map_groups)


def rewrite_all(roots: Sequence[Node]) -> list[Node]:
    used: defaultdict[Node, set[Path]] = defaultdict(set, {root: set(WHOLE) for root in roots})
    narrowed: dict[Node, Node] = {}
    for current in reversed(list(walk(roots))):
        narrowed[current], needs = _narrowed(current, used[current])
        for source, paths in zip(current.inputs, needs, strict=True):
            used[source] |= paths
    return fold(roots, lambda current, inputs: narrowed[current].on(*inputs))


def _narrowed(current: Node, used: set[Path]) -> tuple[Node, list[set[Path]]]:
    """The node, giving at least these parts of its records, and what it then needs of each input."""
    operation, needs = current.operation, [set(WHOLE) for _ in current.inputs]
    if not current.inputs and "format" in current.arguments:
        names = {path[0] if path else None for path in used}
        as_read = not any(map(current.arguments.get, ("with_path", "bin")))
        if as_read and all(isinstance(name, str) for name in names):
            current = current.but(format=current["format"].narrowed(sorted(map(str, names))))
    elif operation is steps:
        run: list[Step] = []
        for step in reversed(current["run"]):
            step, used = _step(step, used)
            run.insert(0, step)
        return current.but(run=tuple(run)), [used]
    elif operation is joins.join:
        needs = (
            [set(used), set()] if current["how"] in ("semi", "anti") else [_within(used, 0), _within(used, 1)]
        )
        needs[1] |= WHOLE if current["how"] == "group" else set()
    elif operation in (joins.cross, positional.pair_up):
        needs = [_within(used, 0), _within(used, 1)]
    elif operation is positional.number:
        needs = [_within(used, 1)]
    elif operation in PASSING or operation in _FOLDING:
        needs = [set(used if operation in PASSING else ()) for _ in current.inputs]
    for side, selector in selectors_of(current):
        needs[side] |= set(selector.term.paths()) if selector.term else WHOLE
    return current, needs


def _within(used: Iterable[Path], name: str | int) -> set[Path]:
    """A position from the end could be any."""
    return {
        path[1:] for path in used if not path or path[0] == name or (isinstance(path[0], int) and path[0] < 0)
    }


def _step(step: Step, used: set[Path]) -> tuple[Step, set[Path]]:
    term = step.term
    if not term or step.kind == "map_values":
        return step, set(WHOLE)
    if step.kind != "map":
        return step, {*term.paths(), *(used if step.kind == "filter" else ())}
    if term.op == "dict" and () not in used and {path[0] for path in used} <= term.parts.keys():
        kept = {name: part for name, part in term.parts.items() if _within(used, name)}
        kept = kept or dict([*term.parts.items()][:1])
        term = Term("dict", tuple(kept.values()), tuple(kept))
    return step._replace(function=term), _through(term, used)


def _through(term: Term, used: set[Path]) -> set[Path]:
    if (above := term.path) is not None:
        return {(*above, *path) for path in used} or ({above} if above else set())
    if not term.parts:
        return set(term.paths())
    return {path for name, part in term.parts.items() for path in _through(part, _within(used, name))}
