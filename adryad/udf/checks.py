"""Run-time checks of a captured function, which follow from its analysis and travel to the workers."""

import functools
import itertools
import os
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from adryad.errors import StateChanged, UsageError
from adryad.introspection import travels_by_name
from adryad.udf import awaitables
from adryad.udf.analysis import Analysis, Answer
from adryad.udf.analysis.data import is_data
from adryad.udf.snapshots import Watched


class Checks:
    def __init__(self, name: str, analysis: Analysis | None, *, is_step: bool) -> None:
        """Only a step's function is held to these. A graph's programs are written to have state."""
        self.may_catch = not analysis or analysis.catches is not Answer.NO
        self.async_loops = analysis.async_loops if analysis and not is_step else frozenset()
        used = analysis.reached.values() if analysis and not is_step else ()
        self.modules_used = {each.__module__ for each in used if isinstance(each, type)}  # For its classes.
        self._name, self._analysis = name, analysis if is_step else None
        self.of_result = bool(self._analysis and self._analysis.returns_awaitable is not Answer.NO)
        self.of_items = False
        self.carried = self._analysis.carried if self._analysis else ()
        self.is_stateful = bool(self.carried)
        self.may_refill = bool(analysis and analysis.refills is not Answer.NO)
        self.may_return_state = bool(analysis and analysis.returns_state is not Answer.NO)
        self.may_yield_groups = bool(
            analysis and any(each is itertools.groupby for each in analysis.reached.values())
        )
        self._changes_environment = any(state.key == id(os.environ) for state in self.carried)
        self._environment: dict[str, str] = {}  # As it was before the function ran.
        self._watched: list[Watched] = []
        self._digests: list[int] | None = None
        self._unset: set[int] = set()  # The places of the lazy values that have not been seen set.
        self._is_in_use = False
        if self._analysis and self._analysis.lost:
            raise UsageError(
                f"{name} changes `{self._analysis.lost[0].name}`, but it runs in other processes, so the "
                "script would never see that. Return the values and `collect` them, or add to a counter: "
                '`ad.context().counter("name").add(1)`'
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_analysis": None, "carried": ()}

    def to_watch(self, pickled: Iterable[Any]) -> list[Watched]:
        """The values that may or may not change. Only those count that the worker's function will use."""
        if not self._analysis or self.is_stateful:
            return []
        sent, reached = set(map(id, pickled)), self._analysis.reached
        return [
            Watched(
                state.name,
                state.owner,
                state.path,
                state.key == id(obj := reached.get(state)) and not is_data(obj),
                state in self._analysis.lazy,
            )
            for state in self._analysis.doubtful
            if id(state.owner) in sent or isinstance(state.owner, ModuleType) or travels_by_name(state.owner)
        ]

    def note_change(self, name: str) -> bool:
        """Note, in the script, that a worker has seen this value change. Says whether that is new."""
        doubtful = self._analysis.doubtful if self._analysis and not self.is_stateful else ()
        if found := tuple(state for state in doubtful if state.name == name):
            self.carried, self.is_stateful = found, True
        return bool(found)

    # In a worker

    def watch(self, watched: list[Watched]) -> None:
        self._watched, self._digests = [] if self.is_stateful else watched, None

    def around(self, function: Any) -> Any:
        if self._digests is None:
            self._digests = [each.digest() for each in self._watched]
            self._unset = {place for place, each in enumerate(self._watched) if each.is_lazy}
        self._is_in_use = True
        if self._changes_environment:
            self._restore_environment()  # An earlier try may have failed.
            self._environment = dict(os.environ)
        function = self._noticing_lazy_values(function, self._digests) if self._unset else function
        if self.of_result or self.of_items:
            return awaitables.refusing(function, self._name, among_items=self.of_items)
        return function

    def _restore_environment(self) -> None:
        """Put the environment back. Unlike other state, it is not loaded afresh with the function."""
        if self._environment:
            os.environ.clear()
            os.environ.update(self._environment)
            self._environment = {}

    def _noticing_lazy_values(self, function: Any, digests: list[int]) -> Any:
        calls = itertools.count()

        def call(*arguments: Any) -> Any:
            if self._unset and next(calls).bit_count() < 2:  # Ever more rarely, as one may never be set.
                for place in list(self._unset):
                    if (digest := self._watched[place].digest()) != digests[place]:
                        digests[place] = digest
                        self._unset.discard(place)
            return function(*arguments)

        return functools.wraps(function, updated=())(call)

    def first_changed(self) -> str | None:
        """The name of a watched value that is no longer as it was captured."""
        for place, before in enumerate(self._digests or ()):
            if place not in self._unset and self._watched[place].digest() != before:
                return self._watched[place].name
        return None

    def verify(self) -> None:
        """Raise `StateChanged` if a watched value has changed. It runs before a vertex's output counts."""
        was_in_use, self._is_in_use = self._is_in_use, False
        self._restore_environment()
        if was_in_use and (name := self.first_changed()) is not None:
            raise StateChanged(self._name, name)
