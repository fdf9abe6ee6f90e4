"""What the manager says of itself: its status when asked, and news of each job."""

from adryad.manager import news
from adryad.manager.books import Books
from adryad.manager.job import Job
from adryad.manager.pool import Machine, Peer
from adryad.wire.messages import AskStack, DaemonStatus, JobStatus, Logged, Printed, Stack, Status

MOST_STACKS = 8


def status(books: Books) -> Status:
    return Status(daemons(books), [_of_job(books, job) for job in books.jobs.values() if not job.released])


def daemons(books: Books, *, with_lost: bool = False) -> list[DaemonStatus]:
    present = list(books.pool.machines.values())
    back = {each.offer.identity for each in present}
    lost = {each.offer.identity: each for each in books.lost if with_lost and each.offer.identity not in back}
    return [
        DaemonStatus(each.offer, _condition(each), len(each.busy) * (not each.has_left), each.gauges)
        for each in (*present, *lost.values())
    ]


def publish(books: Books, job: Job, *, last: bool = False) -> None:
    """Send the job's news to those who want it, if it is time to."""
    age, wish = books.now - job.began, job.submit.news
    if books.news is None and (wish == "none" or (wish == "if long" and age < news.FIRST_SECONDS)):
        return
    if last or books.now >= job.unreported.reported_at + news.EVERY_SECONDS:
        message = news.take(job, books.now, len(books.pool.machines))
        message.daemons = daemons(books, with_lost=True) if last and wish == "all" else []
        if books.news is not None:
            books.news.append(message)
        if wish != "none" and job.client.peer is not None:
            books.mail.append((job.client.peer, message))


def log(books: Books, job: Job, message: Printed | Logged) -> None:
    if books.news is not None or job.submit.news == "all":
        text = message.text.decode(errors="replace") if isinstance(message, Printed) else message.text
        for line in text.splitlines()[-news.MOST_LINES :]:
            job.unreported.add_line(books.now - job.began, line)


def ask_for_stacks(books: Books, job: int, asker: Peer) -> None:
    for attempt in [each for each in books.attempts.values() if each.vertex.gang.job.number == job][
        :MOST_STACKS
    ]:
        books.order(attempt.machine, AskStack(job, attempt.number, asker))


def pass_on_stack(books: Books, stack: Stack) -> None:
    heading = "A vertex that has just ended"
    if attempt := books.attempts.get(stack.attempt):
        heading = (
            f"{attempt.vertex.stage.name}, on {attempt.machine} for {books.now - attempt.within.began:.0f} s"
        )
    books.mail.append((stack.asker, Stack(0, stack.attempt, f"{heading}:\n{stack.text}")))


def _condition(machine: Machine) -> str:
    if machine.has_left:
        return "lost"
    if not machine.is_usable:
        return "draining" if machine.draining else "set aside"
    return "slow" if machine.slow else "ready"


def _of_job(books: Books, job: Job) -> JobStatus:
    running = [each.vertex for each in books.attempts.values() if each.vertex.gang.job is job]
    finished = sum(vertex.won is not None and not vertex.gang.wanted for vertex in job.vertices)
    steps = list(dict.fromkeys([vertex.stage.name for vertex in running]))
    return JobStatus(
        job.number,
        job.client.name,
        news.state_of(job),
        books.now - job.began,
        len(job.vertices),
        finished,
        job.running,
        steps,
        news.waiting_for(job, len(books.pool.machines)),
    )
