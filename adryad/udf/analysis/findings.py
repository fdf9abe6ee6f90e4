"""The findings of the analysis: the effects that the analysed code has been seen to have."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from adryad.udf.analysis.answers import Answer
from adryad.udf.analysis.values import Heap, Inside, Known, Origin, State


class Findings:
    def __init__(self) -> None:
        self.heap = Heap()
        self.changes_argument = Answer.NO
        self.is_repeatable = Answer.YES
        self.reached: dict[State, Any] = {}  # The objects keep their identities in use.
        self.writes: list[tuple[State, bool]] = []  # With whether it is sure.
        self.ambiguous: set[State] = set()  # The code changes either these or something that is no state.
        self.fills: list[State] = []  # Of the caches that the user has written by hand.
        self.filled: set[Known | Inside] = set()  # The very tables among those.
        self.memoized: set[State] = set()  # Other states that fill as they are used, as `functools` has.
        self.contents: set[tuple[State, State]] = set()  # A captured container, and an object in it.
        self.observed: set[State] = set()  # A result, an effect or another state depends on these.
        self.inspected: set[Known] = set()  # Read otherwise than by looking up a key that is there.
        self.defaulted: set[Known] = set()  # A lookup may add a key to these.
        self.exposed: set[State] = set()  # Code that was not analysed may change these.
        self.awaited: set[State] = set()  # A loop waits until these change.
        self.changed: list[Origin] = []  # Each object that may be changed, in the order of the code.
        self.refilled: set[Origin] = set()  # These may be changed after they were yielded.
        self.has_opaque_generator = False  # One of the user's, without source.
        self.is_sure = True
        self.is_catching = False
        self.guard: Hashable = None  # Of the code at hand, if that seems only to set a lazy variable.
        self._guarded: dict[Hashable, tuple[set[State], list[tuple[State, bool]]]] = {}

    def note_change_of_argument(self, is_sure: bool) -> None:
        if self.changes_argument is not Answer.YES:
            self.changes_argument = Answer.YES if is_sure and self.is_sure else Answer.UNKNOWN

    def note_outside_input(self, is_sure: bool) -> None:
        if self.is_repeatable is not Answer.NO:
            self.is_repeatable = Answer.NO if is_sure and self.is_sure else Answer.UNKNOWN

    def note_write(self, state: State, is_sure: bool = True) -> None:
        writes = self._guarded[self.guard][1] if self.guard else self.writes
        writes.append((state, is_sure and self.is_sure))

    def note_ambiguous_write(self, state: State) -> None:
        if self.guard:  # As when an object that was made on first use has a lazy attribute.
            self.note_write(state, False)
            self.memoized.add(state)
        else:
            self.ambiguous.add(state)

    @contextmanager
    def guarded_by(self, guard: Hashable, tested: set[State]) -> Iterator[None]:
        self._guarded.setdefault(guard, (set(), []))[0].update(tested)
        self.guard = guard
        try:
            yield
        finally:
            self.guard = None

    def sort_guarded(self) -> set[State]:
        """Returns the lazy variables. A branch that leaves what it tested as it was will run again."""
        lazy: set[State] = set()
        for tested, writes in self._guarded.values():
            if tested.intersection(written := {state for state, _ in writes}):
                lazy |= written
            else:
                self.writes += writes
        return lazy

    @contextmanager
    def catching(self) -> Iterator[None]:
        """For code where a failed lookup may be a way to ask for a key."""
        before, self.is_catching = self.is_catching, True
        try:
            yield
        finally:
            self.is_catching = before

    @contextmanager
    def guessing(self, is_guess: bool = True) -> Iterator[None]:
        """For code that may never be called."""
        before, self.is_sure = self.is_sure, self.is_sure and not is_guess
        try:
            yield
        finally:
            self.is_sure = before

    def inspected_among(self, tables: Iterable[Known | Inside]) -> set[State]:
        """To look at an entry of a table is not to look at the table."""
        states = {each.state for each in self.inspected}
        return {
            each.state
            for each in tables
            if each.state and (each in self.inspected if isinstance(each, Known) else each.state in states)
        }

    def is_observed(self, state: State) -> bool:
        """Itself, or through what it is a part of, or through a part of it."""
        aliases = {each for pair in self.contents if state in pair for each in pair}
        return not self.observed.isdisjoint([*state.and_wholes, *aliases]) or any(
            state in each.and_wholes for each in self.observed
        )
