"""The analysis of users' functions, which decides what is safe to do with them.

It interprets a function's syntax tree over abstract values, following the user's helpers and classes.
Library code is known from a table, or not at all. Each answer is yes, no or unknown.

It assumes that reading a record, by an operator or by a method that has the name of a reading method of a
built-in type, does not change it, unless one of the user's own classes defines that method otherwise.
It also assumes that a library's iterator, but for `itertools.groupby`, leaves alone what it has yielded.
"""

from collections.abc import Iterable
from typing import Any

from adryad.udf.analysis.answers import Analysis, Answer

__all__ = ["Analysis", "Answer", "analyze"]


def analyze(function: Any, sent_with: Iterable[Any] = ()) -> Analysis:
    """Of a callable whose arguments are records, or parts of them.

    A library may call any function that is `sent_with` it, such as a model's `default_factory`.
    """
    from adryad.udf.analysis.summary import summarize  # Workers start sooner without the interpreter.

    return summarize(function, sent_with)
