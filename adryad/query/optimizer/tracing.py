"""The steps between a reader and a quarantine carry each record's file and line along."""

from adryad.query.logical import files
from adryad.query.logical.plan import Node, Scope
from adryad.query.logical.recordwise import calls, steps


def rewrite(current: Node, scope: Scope) -> Node:
    if current.operation is not calls or not current["policy"].bin:
        return current
    chain = [current]
    while chain[-1].operation is not files.read:
        if (
            not (source := scope.sole_input(chain[-1], steps, calls, files.read))
            or "limit" in source.arguments
        ):
            return current
        chain.append(source)
    traced = chain.pop().but(trail=0)
    for depth, step in enumerate(reversed(chain), 1):
        traced = step.on(traced).but(trail=depth, is_traced_on=step is not current)
    return traced
