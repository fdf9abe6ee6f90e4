"""From the journal's facts to the books of a new manager."""

from collections.abc import Iterable

from adryad.manager import facts, failures, lineage, progress, rejects
from adryad.manager.books import Books
from adryad.manager.job import Client, Job
from adryad.manager.refinement import rewrites


def restore(books: Books, journal: Iterable[facts.Fact]) -> set[str]:
    """Returns the daemons that were present. Until they say otherwise, no product is held anywhere."""
    daemons: set[str] = set()
    for fact in journal:
        if isinstance(fact, facts.Present):
            (daemons.add if fact.present else daemons.discard)(fact.daemon)
        elif isinstance(fact, facts.Accepted):
            _accept(books, fact)
        elif job := books.jobs.get(fact.job):
            _apply(books, job, fact)
    for job in list(books.jobs.values()):
        # The journal may end between a release and its consequences.
        if job.released and not job.needed_by and job.number in books.jobs:
            lineage.forget(books, job)
    for job in books.jobs.values():
        job.seen = bool(job.submit.keep and job.outcome)
        for bundle in job.bundles:
            bundle.recount()
    books.clients = {name: client for name, client in books.clients.items() if client.jobs}
    books.unsettled = dict.fromkeys(books.jobs.values())
    return daemons


def _accept(books: Books, fact: facts.Accepted) -> None:
    client = books.clients.setdefault(fact.client, Client(fact.client))
    job = books.jobs[fact.job] = client.jobs[fact.job] = Job(client, fact.submit, fact.workers, books.jobs)
    job.is_cut_off = job.reads_missing_job
    job.began = books.now
    if fact.weight is not None:
        job.weight, job.has_code = fact.weight, False
    lineage.attach(job)


def _apply(books: Books, job: Job, fact: facts.Fact) -> None:
    match fact:
        case facts.Won():
            progress.record(books, job.vertices[fact.vertex].gang, fact.basis, fact.members)
            job.attempts += len(fact.members)
        case facts.Demoted():
            failures.disband(job.vertices[fact.vertex].gang)
        case facts.Divided():
            rewrites.divide(job, job.vertices[fact.vertex], fact.shares, fact.why)
        case facts.Merged():
            bundle = job.bundles[fact.bundle]
            outputs = [each for number in fact.vertices for each in job.vertices[number].outputs]
            rewrites.insert_merge(
                job, bundle, [product for to, product in outputs if product and to is bundle], fact.level
            )
        case facts.Read():
            job.outputs[fact.output].consumed = True
            job.read = max(job.read, fact.output + 1)
        case facts.Delivered():
            rejects.forget(books, job, fact.address)
        case facts.Concluded():
            job.outcome = fact.outcome
        case facts.CutOff():
            lineage.cut_off(books, job)
        case facts.Released():
            job.released = True
            rejects.forget(books, job, *job.uncollected)
            del job.client.jobs[job.number]
        case facts.Forgotten() if not job.needed_by:
            lineage.forget(books, job)
