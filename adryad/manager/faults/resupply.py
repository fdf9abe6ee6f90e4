"""Asking the script for a job's code after the manager restarts, since the journal holds none."""

from adryad.manager import lineage
from adryad.manager.model.entries import CutOff
from adryad.manager.model.job import Client
from adryad.manager.model.state import State
from adryad.wire.messages import Hello, Unknown, WantCode


def ask(state: State, client: Client, hello: Hello) -> None:
    """Also for released jobs, from which the lost outputs of later ones may have to be made again."""
    assert client.peer is not None
    state.outbox += [(client.peer, Unknown(number)) for number in hello.released if number not in state.jobs]
    for job in [each for each in state.jobs.values() if each.client is client]:
        if job.has_code or job.is_cut_off or job.failed or job.number not in state.jobs:
            continue
        if not job.released or job.number in hello.released:
            state.outbox.append((client.peer, WantCode(job.number)))
        else:  # The last manager had forgotten it, and said so, but its journal ends before that.
            state.entries.append(CutOff(job.number))
            lineage.cut_off(state, job)
            state.to_replan[job] = None
