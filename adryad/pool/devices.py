"""Which of a daemon's workers takes an attempt, where steps need GPUs or may use only a few processes."""

import os
from collections.abc import Sequence
from typing import Protocol

from adryad.machine_limits import usable_cores
from adryad.settings import Settings
from adryad.wire.messages import Start

VISIBLE = "CUDA_VISIBLE_DEVICES"
_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")


class Candidate(Protocol):
    attempts: dict[int, int]
    gpus: tuple[str, ...]
    seats: set[str]


def thread_limits(workers: int) -> dict[str, str]:
    """Each library would otherwise start a thread for every core, in every worker."""
    names = [*(f"{pool}_NUM_THREADS" for pool in _POOLS), "POLARS_MAX_THREADS", "VECLIB_MAXIMUM_THREADS"]
    share = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // workers))
    return {name: share for name in names if name not in os.environ}


def variables_for(settings: Settings, gpus: tuple[str, ...]) -> dict[str, str]:
    """Without `--gpus`, a step that asks for none sees what the script would."""
    return thread_limits(settings.workers) | (
        {VISIBLE: ",".join(gpus)} if gpus or settings.gpus is not None else {}
    )


def best_for[W: Candidate](start: Start, workers: Sequence[W]) -> W | None:
    """None if no worker has the GPUs that it needs."""
    seated = [each for each in workers if start.seat in each.seats]
    if start.seat and len(seated) >= start.seats:
        workers = seated
    elif start.gpus:
        workers = [each for each in workers if len(each.gpus) == start.gpus and not each.attempts]
    return min(
        workers,
        key=lambda each: (
            len(each.attempts),
            start.seat not in each.seats,
            len(each.gpus) != start.gpus,
            len(each.seats),
        ),
        default=None,
    )
