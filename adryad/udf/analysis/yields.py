"""The analysis of generators: finds the objects that one changes after it has yielded them.

One abstract object stands for all that a line of code makes, so variables tell the yielded ones from the
newer ones: each variable has a shadow, with what it leads to that has been yielded, until it is assigned.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from adryad.udf.analysis.calls import Calls
from adryad.udf.analysis.frames import Frame
from adryad.udf.analysis.objects import union
from adryad.udf.analysis.values import PLAIN, Closure, Value, objects_in

_SHADOW = " yielded"


class Yields(Calls):
    def objects_within(self, value: Value) -> Value:
        return frozenset(objects_in(value | self.all_within(value)))

    def note_yield(self, frame: Frame, value: Value) -> None:
        yielded = self.objects_within(value)
        for name, held in list(frame.variables.items()) if yielded else ():
            # A nested function may use any of the variables.
            is_closure = any(isinstance(each, Closure) for each in held)
            if not name.endswith(_SHADOW) and (
                shared := yielded if is_closure else yielded & self.objects_within(held)
            ):
                frame.variables[name + _SHADOW] = frame.variables.get(name + _SHADOW, PLAIN) | shared
                frame.has_yielded = True

    def shadow_of(self, frame: Frame, node: ast.AST) -> Value:
        """What has been yielded, of all that the node's variables lead to."""
        if not frame.has_yielded:
            return PLAIN
        names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        return union(frame.variables.get(name + _SHADOW, PLAIN) for name in names)

    def set_shadow(self, frame: Frame, name: str, value: Value) -> None:
        """For a variable that is assigned. A loop's items are taken to be different objects."""
        frame.variables.pop(name + _SHADOW, None)
        if frame.assigning and (shared := frame.assigning & self.objects_within(value)):
            frame.variables[name + _SHADOW] = shared

    @contextmanager
    def changing(self, frame: Frame, subject: ast.AST) -> Iterator[None]:
        """For an operation that may change what `subject` leads to."""
        start, shadow = len(self.found.changed), self.shadow_of(frame, subject)
        yield
        self.found.refilled |= shadow.intersection(self.found.changed[start:])
