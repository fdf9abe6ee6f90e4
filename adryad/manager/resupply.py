"""The journal holds no job's code, so a new manager gets that from the script again."""

from adryad.manager import lineage
from adryad.manager.books import Books
from adryad.manager.facts import CutOff
from adryad.manager.job import Client
from adryad.wire.messages import Hello, Unknown, WantCode


def ask(books: Books, client: Client, hello: Hello) -> None:
    """Also for released jobs, from which the lost outputs of later ones may have to be made again."""
    assert client.peer is not None
    books.mail += [(client.peer, Unknown(number)) for number in hello.released if number not in books.jobs]
    for job in [each for each in books.jobs.values() if each.client is client]:
        if job.has_code or job.is_cut_off or job.failed or job.number not in books.jobs:
            continue
        if not job.released or job.number in hello.released:
            books.mail.append((client.peer, WantCode(job.number)))
        else:  # The last manager had forgotten it, and said so, but its journal ends before that.
            books.facts.append(CutOff(job.number))
            lineage.cut_off(books, job)
            books.unsettled[job] = None
