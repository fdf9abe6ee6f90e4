"""What `adryad status` shows."""

from adryad.manager.books import Books
from adryad.manager.job import Job
from adryad.manager.pool import Machine
from adryad.wire.messages import DaemonStatus, JobStatus, Status


def status(books: Books) -> Status:
    daemons = [
        DaemonStatus(each.offer, _condition(each), len(each.busy)) for each in books.pool.machines.values()
    ]
    return Status(daemons, [_of_job(books, job) for job in books.jobs.values() if not job.released])


def _condition(machine: Machine) -> str:
    if not machine.is_usable:
        return "draining" if machine.draining else "set aside"
    return "slow" if machine.slow else "ready"


def _of_job(books: Books, job: Job) -> JobStatus:
    if job.failed:
        state = "failed"
    elif job.unfinished or not job.outcome:
        state = "running" if job.running else "waiting"
    else:
        state = "persisted" if job.submit.keep else "finished"
    running = [each.vertex for each in books.attempts.values() if each.vertex.gang.job is job]
    finished = sum(vertex.won is not None and not vertex.gang.wanted for vertex in job.vertices)
    steps = list(dict.fromkeys([vertex.stage.name for vertex in running]))
    return JobStatus(
        job.number,
        job.client.name,
        state,
        books.now - job.began,
        len(job.vertices),
        finished,
        job.running,
        steps,
    )
