"""What the journal holds: enough for a new manager to go on, once the daemons have said what they hold."""

from msgspec import Struct

from adryad.wire.messages import Ended, Finished, Share, Submit


class Fact(Struct, tag=True, array_like=True):
    job: int  # 0 for facts of the cluster.


class Present(Fact):
    daemon: str
    present: bool


class Archived(Fact):
    """Only in version 1 of the journal."""

    modules: str
    archive: bytes


class Accepted(Fact):
    client: str
    submit: Submit
    workers: int
    weight: int | None = None  # What the job came to, if it is without its code.


class Won(Fact):
    vertex: int  # The first of its gang.
    basis: int
    members: list[Finished]


class Demoted(Fact):
    vertex: int


class Divided(Fact):
    vertex: int
    shares: list[Share]
    why: str


class Merged(Fact):
    bundle: int
    vertices: list[int]
    level: int


class Read(Fact):
    output: int
    digest: int


class Delivered(Fact):
    """The script has this file of quarantined records."""

    address: str


class Concluded(Fact):
    outcome: Ended


class CutOff(Fact):
    pass


class Released(Fact):
    pass


class Forgotten(Fact):
    pass
