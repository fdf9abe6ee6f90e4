"""Provenance: the steps between a reader and a quarantine carry each record's file and line along."""

from adryad.query.logical.files import ReadFiles
from adryad.query.logical.plan import Node
from adryad.query.logical.recordwise import Calls, Steps
from adryad.query.optimizer.scope import Scope


def rewrite(current: Node, scope: Scope) -> Node:
    if not isinstance(current, Calls) or not current.quarantine:
        return current
    chain: list[Calls | Steps] = [current]
    while not isinstance(source := scope.sole_input(chain[-1]), ReadFiles):
        if not (isinstance(source, Calls) or (isinstance(source, Steps) and source.limit is None)):
            return current
        chain.append(source)
    traced: Node = source.but(provenance_depth=0)
    for depth, step in enumerate(reversed(chain), 1):
        traced = step.on(traced).but(provenance_depth=depth)
        if isinstance(step, Calls) and step is not current:
            traced = traced.but(is_traced_on=True)
    return traced
