"""Fusion at run time: starts a task's programs, and joins them to each other and to its inputs."""

import os
import pickle
from collections.abc import Sequence
from typing import Any

from adryad.graph.model import Member, Program
from adryad.operators.calls.tracking import CallTracking
from adryad.runtime import event_loop
from adryad.runtime.attempt import current, local
from adryad.runtime.channels import BatchChannel, Channel, ShieldedChannel
from adryad.runtime.context import Context, Programs, Running
from adryad.runtime.event_loop import Batches
from adryad.runtime.gathering import gather
from adryad.runtime.inputs import Inputs
from adryad.runtime.shares import Split
from adryad.udf.capture import Captured
from adryad.vertex.handoff import HandoffChannel, may_hand_over, watch_markers


class FusionOptions:
    """What is the same for all the programs of an attempt, encapsulated ones too."""

    def __init__(self) -> None:
        self.number = 1  # Of the attempt, among those of its vertex.
        self.may_hand_over = True
        self.feeds_pipe = False


def _loaded(value: Any, index: int) -> Any:
    """An argument with all that was captured in it, at any depth of tuples, made ready to call."""
    if type(value) is tuple:
        return tuple([_loaded(each, index) for each in value])
    if not hasattr(type(value), "load"):
        return value
    loaded = event_loop.call_hidden(value.load, index)
    local(CallTracking).captures[id(loaded)] = value
    return loaded


def start_programs(
    members: Sequence[Member],
    argument: bytes,
    inlets: Sequence[Sequence[Channel]],
    ports: int,
    outer: Context | None = None,
    dealt: Sequence[Channel] = (),
) -> Batches:
    """Return the batches that the last member yields.

    `outer` is the vertex that encapsulates the task, if any, and `dealt` its channels for the first member.
    """
    attempt, options, split = current(), local(FusionOptions), local(Split)
    indexes, own_arguments = zip(*pickle.loads(argument), strict=True)
    if outer:
        indexes = tuple(outer.index * each.copies + n for each, n in zip(members, indexes, strict=True))
    share, buckets = split.share, split.buckets
    if not outer and members[0].program.counts_channels and buckets > 1:
        # The vertices of a `sized` graph are told apart by the first bucket that each reads.
        indexes = tuple(index * buckets + (share.low if share else 0) for index in indexes)
    else:
        buckets = 1
    # Each share of a vertex needs random numbers of its own.
    salt = hash((share.low, share.piece)) % (1 << 30) << 32 if share and (share.low or share.piece) else 0
    functions = [
        _loaded(member.program.function, index + salt)
        if isinstance(member.program.function, Captured)
        else None
        for member, index in zip(members, indexes, strict=True)
    ]
    own_programs = [each.program.function for each in members if isinstance(each.program.function, Captured)]
    unchecked = options.may_hand_over and not outer and all(map(may_hand_over, own_programs))
    started: list[tuple[Running, Batches]] = []

    def fused_channel(place: int, consumer: Program) -> Channel:
        producer, batches = started[place]
        if consumer.stock:
            return BatchChannel(batches)
        if unchecked and functions[place] and isinstance(consumer.function, Captured):
            return HandoffChannel(producer.generator, batches, consumer.function)
        return ShieldedChannel(batches)

    for member, function, index, own in zip(members, functions, indexes, own_arguments, strict=True):
        program, count = member.program, member.copies * (outer.count if outer else buckets)
        outputs = ports if len(started) == len(members) - 1 else 1
        inputs = Inputs(*[inlets[n] if n >= 0 else [fused_channel(~n, program)] for n in member.feeds])
        if dealt and not started:
            inputs = Inputs(dealt)
        arguments = {name: _loaded(value, index + salt) for name, value in program.arguments.items()}
        generator = (function or program.function)(inputs, **arguments, **own)
        context = Context(index, count, outputs, options.number, os.uname().nodename)
        running = local(Programs)[generator.ag_frame] = Running(program.name, context, generator)
        if program.stock:
            batches = Batches(generator, hide=not event_loop.is_needed_by(program.function))
        else:
            attempt.cleanup.push_async_callback(generator.aclose)
            batches = Batches(gather(running, prompt=options.feeds_pipe), hide=False)
        attempt.cleanup.push_async_callback(batches.aclose)
        started.append((running, batches))
    if not outer:
        watch_markers(None)
    return started[-1][1]
