"""A job's code, pickled. The script packs it, the manager passes it on unread, and workers open it."""

import io
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from adryad.errors import CaptureError
from adryad.graph.model import Member, Packages
from adryad.operators.calls.tracking import CallTracking
from adryad.records import randomness
from adryad.records.pickling import classes, identities
from adryad.runtime import process
from adryad.runtime.attempt import Attempt, local
from adryad.runtime.environment import Environment
from adryad.udf import pinning
from adryad.udf.capture import Captured, view_of
from adryad.wire.messages import Start, Submit

if TYPE_CHECKING:
    from adryad.checkpoint.entries import Entry
    from adryad.checkpoint.folder import Checkpoint
    from adryad.runtime.diagnostics.profiler import Sampler


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.captures: list[Captured] = []
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is Captured:
            self.captures.append(obj)
        elif type(obj) is Packages:
            self.modules.update(obj)
        elif isinstance(obj, type):
            self.modules.add(obj.__module__)
        return NotImplemented


def pack(
    stages: Sequence[tuple[Member, ...]],
    into: Submit,
    *,
    travels: bool,
    label: Callable[[list[str]], Checkpoint] | None,
    samples: bool,
) -> set[Captured]:
    """Returns the captures that define classes, which any later job that reads the output needs."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump((Environment.of_this_process(travels), stages))
    packer.dump(captures := list(packer.captures))
    packer.dump(label and label([each.name for each in captures]))
    packer.dump(samples)
    packer.dump(_views_needed(captures))
    packer.dump(randomness.take_seeds() if captures and not process.is_in_script else ({}, []))
    into.code = file.getvalue()
    if travels:
        from adryad.runtime import modules

        used = packer.modules.union(*(each.modules for each in packer.captures))
        code = [code for each in packer.captures for code in each.code]
        imported = {name for each in code for name in modules.imported_by(each)}
        into.modules, into.archive = modules.pack(imported | {name.partition(".")[0] for name in used})
        surely = {name for each in code for name in modules.surely_imported_by(each)}
        into.python, into.packages = process.PYTHON, modules.packages_needed(used | surely)
    of_modules = {kind: each.views.get(kind, each) for each in captures for kind in each.kinds}
    return set((of_modules | {token: each for each in packer.captures for token in each.tokens}).values())


def _views_needed(captures: list[Captured]) -> list[tuple[dict[str, Captured], tuple[str, ...]]]:
    """For each capture, the views that must travel with it, and the classes that others saw differently."""
    present = {kind for each in captures for kind in each.kinds}
    while found := {
        inner for each in captures for kind in present & each.views.keys() for inner in each.views[kind].kinds
    }.difference(present):
        present |= found
    seen: defaultdict[str, set[Captured]] = defaultdict(set)
    for each in captures:
        for kind in present & each.unsendable.keys():
            raise CaptureError(each.unsendable[kind])
        for kind in present & (each.views.keys() | set(each.kinds)):
            seen[kind].add(each.views.get(kind, each))
    for cls in classes.noted() if process.is_in_script else ():  # There a class is the script's own.
        with suppress(CaptureError):
            if (kind := classes.note(cls)) in seen:
                seen[kind].add(view_of(cls))
    for view in {view for views in seen.values() for view in views if view.has_generators}:
        view.mark_generators()
    shipped = {token for each in captures for token in each.tokens}
    needs = []
    for each in captures:
        views = {kind: view for kind, view in each.views.items() if kind in seen}
        contested = [
            kind
            for kind, view in views.items()
            if kind in view.tokens and (len(seen[kind]) > 1 or view.has_generators or kind not in shipped)
        ]
        needed = {
            kind: view
            for kind, view in views.items()
            if kind not in each.kinds and (kind in contested or kind not in view.tokens)
        }
        needs.append((needed, tuple(contested)))
    return needs


class JobCode:
    def __init__(self, packed: bytes, modules: str) -> None:
        self._packed, self._modules = packed, modules
        self.checkpoint: Checkpoint | None = None  # Known once a stage has been entered.
        self._stage_fingerprints: dict[int, dict[str, str]] = {}
        self._files_read: dict[Any, Any] = {}
        self.cache: dict[Any, Any] = {}
        self.stages_with_markers: set[int] = set()
        self._all: list[Captured] = []  # The job's captures, after their views.

    @cached_property
    def _opened(self) -> tuple[Environment, list[tuple[Member, ...]], list[Captured]]:
        unpickler = pickle.Unpickler(io.BytesIO(self._packed))
        environment, stages = unpickler.load()
        self._packed = b""
        captures: list[Captured] = unpickler.load()
        self.checkpoint, self._samples = unpickler.load(), unpickler.load()
        needs, (self._seeds, origin_of_seeds) = unpickler.load(), unpickler.load()
        for each, (views, contested_classes) in zip(captures, needs, strict=True):
            each.views, each.contested_classes = views, contested_classes
            for view in views.values():
                each.module_state = view.module_state | each.module_state
            if any(part.draws_globally for part in (each, *views.values())):
                each.origin_of_seeds = origin_of_seeds
        self._all = [
            *{id(view): view for each in captures for view in each.views.values()}.values(),
            *captures,
        ]
        self._forget_objects()
        states = [each.module_state for each in captures]
        last = {place: value for state in states for place, value in state.items()}
        contested = {place for state in states for place, value in state.items() if value != last[place]}
        for each in captures:
            each.contested = {
                place: each.module_state[place] for place in contested & each.module_state.keys()
            }
        return environment, stages, captures

    def enter(self, stage: int) -> tuple[Member, ...]:
        """Make this process ready for the job, and return the stage's programs."""
        environment, stages, _ = self._opened
        process.has_run_without_checkpoint |= not self.checkpoint
        identities.enter(self._objects)
        pinning.stand(None)
        if environment.apply(self._modules):
            for each in self._all:
                each.return_to()
            if self.checkpoint:
                from adryad.checkpoint import fingerprints

                fingerprints.read_modules_again()
        classes.supply({token: each.supply for each in self._all for token in each.tokens})
        randomness.begin_task(None if process.is_in_script else self._seeds, stage)
        return stages[stage]

    def checkpoint_entry(self, start: Start, attempt: Attempt) -> Entry:
        from adryad.checkpoint import hooks, opened
        from adryad.checkpoint.entries import Entry, stage_fingerprints

        assert self.checkpoint
        _, stages, captures = self._opened
        opened.watch(
            [self.checkpoint.folder, os.path.dirname(attempt.scratch.prefix), self._modules], self._files_read
        )
        hooks.install()
        if start.stage not in self._stage_fingerprints:
            self._stage_fingerprints[start.stage] = stage_fingerprints(stages[start.stage])
        entry = Entry(
            self.checkpoint, start, stages[start.stage], self._stage_fingerprints[start.stage], attempt
        )
        labels = dict(zip(map(id, captures), self.checkpoint.functions, strict=True))
        local(CallTracking).open_log = lambda each, kind: entry.call_log(each, labels[id(each)], kind)
        opened.watch_records()
        return entry

    def start_sampler(self, attempt: Attempt) -> Sampler | None:
        if not (self._samples and process.is_worker):
            return None
        from adryad.runtime.diagnostics.profiler import Sampler

        attempt.cleanup.callback((sampler := Sampler()).stop)
        return sampler

    def verify_captures(self) -> None:
        for each in self._opened[2]:
            each.checks.verify()

    def forget_loaded(self) -> None:
        self.cache.clear()
        if not self._packed:
            for each in self._all:
                each.forget()
            self._forget_objects()

    def _forget_objects(self) -> None:
        names = {name for each in self._all for name in each.objects}
        self._objects = identities.Table(names, in_script=process.is_in_script)
