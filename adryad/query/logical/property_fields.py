"""Expressions that run the user's code, because a field that they name is a property of the records."""

from adryad.expressions.language import Expression
from adryad.graph.contention import captures_in
from adryad.query.dag import walk
from adryad.query.logical.plan import Node
from adryad.records.pickling import classes
from adryad.udf import views
from adryad.udf.selectors import words_in


def reads_a_property(expression: Expression, source: Node) -> bool:
    """Such an expression is captured as a function is, with the classes as they now are."""
    fields = words_in(expression)
    kinds = {classes.note(cls) for cls in classes.noted() if views.computes(cls, fields)}
    return bool(kinds) and any(
        not kinds.isdisjoint(captured.kinds)
        for each in walk([source])
        for captured in captures_in(tuple(each.arguments.values()))
    )
