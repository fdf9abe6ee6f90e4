"""The journal's entries. Their class names are stored as tags, and their fields in order."""

from msgspec import Struct

from adryad.wire.messages import Ended, Finished, Share, Submit


class Entry(Struct, tag=True, array_like=True):
    job: int  # 0 for entries of the cluster.


class Present(Entry):
    daemon: str
    present: bool


class Archived(Entry):
    """Only in version 1 of the journal."""

    modules: str
    archive: bytes


class Accepted(Entry):
    client: str
    submit: Submit
    workers: int
    weight: int | None = None  # What the job came to, if it is without its code.


class Won(Entry):
    vertex: int  # The first of its gang.
    basis: int
    members: list[Finished]


class Demoted(Entry):
    vertex: int


class Divided(Entry):
    vertex: int
    shares: list[Share]
    why: str


class Merged(Entry):
    bundle: int
    vertices: list[int]
    level: int


class Read(Entry):
    output: int
    digest: int


class Delivered(Entry):
    """The script has this file of quarantined records."""

    address: str


class Concluded(Entry):
    outcome: Ended


class CutOff(Entry):
    pass


class Released(Entry):
    pass


class Forgotten(Entry):
    pass
