"""Restoring a new manager's state by replaying the journal."""

from collections.abc import Iterable

from adryad.manager import dead_letters, lineage, progress
from adryad.manager.faults import failures
from adryad.manager.model import entries
from adryad.manager.model.job import Client, Job
from adryad.manager.model.state import State
from adryad.manager.refinement import rewrites


def restore(state: State, journal: Iterable[entries.Entry]) -> set[str]:
    """Returns the daemons that were present. Until they say otherwise, no product is held anywhere."""
    daemons: set[str] = set()
    for entry in journal:
        if isinstance(entry, entries.Present):
            (daemons.add if entry.present else daemons.discard)(entry.daemon)
        elif isinstance(entry, entries.Accepted):
            _accept(state, entry)
        elif job := state.jobs.get(entry.job):
            _apply(state, job, entry)
    for job in list(state.jobs.values()):
        # The journal may end between a release and its consequences.
        if job.released and not job.needed_by and job.number in state.jobs:
            lineage.forget(state, job)
    for job in state.jobs.values():
        job.seen = bool(job.submit.keep and job.outcome)
        for bundle in job.bundles:
            bundle.recount()
    state.clients = {name: client for name, client in state.clients.items() if client.jobs}
    state.to_replan = dict.fromkeys(state.jobs.values())
    return daemons


def _accept(state: State, entry: entries.Accepted) -> None:
    client = state.clients.setdefault(entry.client, Client(entry.client))
    job = state.jobs[entry.job] = client.jobs[entry.job] = Job(
        client, entry.submit, entry.workers, state.jobs
    )
    job.is_cut_off = job.reads_missing_job
    job.began = state.now
    if entry.weight is not None:
        job.weight, job.has_code = entry.weight, False
    lineage.attach(job)


def _apply(state: State, job: Job, entry: entries.Entry) -> None:
    match entry:
        case entries.Won():
            progress.record(state, job.vertices[entry.vertex].gang, entry.basis, entry.members)
            job.attempts += len(entry.members)
        case entries.Demoted():
            failures.disband(job.vertices[entry.vertex].gang)
        case entries.Divided():
            rewrites.divide(job, job.vertices[entry.vertex], entry.shares, entry.why)
        case entries.Merged():
            bundle = job.bundles[entry.bundle]
            outputs = [each for number in entry.vertices for each in job.vertices[number].outputs]
            rewrites.insert_merge(
                job, bundle, [product for to, product in outputs if product and to is bundle], entry.level
            )
        case entries.Read():
            job.outputs[entry.output].consumed = True
            job.read = max(job.read, entry.output + 1)
        case entries.Delivered():
            dead_letters.forget(state, job, entry.address)
        case entries.Concluded():
            job.outcome = entry.outcome
        case entries.CutOff():
            lineage.cut_off(state, job)
        case entries.Released():
            job.released = True
            dead_letters.forget(state, job, *job.uncollected)
            del job.client.jobs[job.number]
        case entries.Forgotten() if not job.needed_by:
            lineage.forget(state, job)
