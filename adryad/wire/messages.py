"""The control messages between clients, the manager, daemons and workers."""

from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from adryad.wire.counters import Packed

WHOLE_ITEM = 1 << 30  # The units that an input split is divided in.


class Part(Struct, array_like=True, frozen=True, gc=False):
    """What one attempt wrote for one bundle of channels."""

    transport: str
    address: str  # Also its name, wherever it is copied to.
    records: int = 0
    size: int = 0
    digest: int = 0
    places: tuple[str, ...] = ()  # The daemons that serve it. Without any, it is on this machine.
    copy: str = ""  # A file on this machine to read in its place.
    port: int | None = None  # The one to read, once the inlet has been spelled out.
    loads: bytes = b""  # For the manager: the memory that each port's records would take.
    uniform: tuple[int, ...] = ()  # The ports whose records all have one key.


class Share(Struct, array_like=True, frozen=True, gc=False):
    """What a vertex reads, of all that was planned for it: a span of its buckets, or of its input split."""

    low: int
    high: int  # Of buckets, 0 means all.
    stop: int = 0  # In a split: where it ends. Its steps are laid out as if it went on to `high`.
    # It reads only a span of the sources of one of its inlets, and is the nth piece to do so.
    side: int = -1
    first: int = 0
    last: int = 0
    piece: int = 0


class Inlet(Struct, array_like=True):
    """Channels to read: these ports of each listed part. A pipe has no address until it is announced."""

    bundle: int
    port: int
    listing: bytes  # A daemon is sent it only once if it is `shared`.
    shared: bool = False
    # Whether this vertex alone reads the port, or others do too, or each reads a span of it.
    reading: Literal["alone", "broadcast", "spans", "port by port"] = "alone"
    ports: int = 1  # Counted from `port`. None are left to count once each part names its own.
    relay: str = ""  # A daemon to ask first.

    def channels(self) -> list[Part]:
        parts = parts_in(self.listing)
        ports = range(self.port, self.port + self.ports)
        return [replace(part, port=port) for part in parts for port in ports] if ports else parts


class Outlet(Struct, array_like=True):
    """Channels to write."""

    bundle: int
    transport: str
    ports: int
    weighed: bool = False


class Loss(Struct, array_like=True, frozen=True):
    """A part that could not be read from the daemon at `place`."""

    address: str
    place: str = ""
    unreachable: bool = False


class Suspect(Struct, array_like=True):
    """A call that was under way when a worker died."""

    digest: int  # Of its record.
    step: str
    record: str = ""
    dispensable: bool = False  # The step has a quarantine.
    timed_out: bool = False
    cause: str = ""
    deaths: int = 0  # At which it was the only one.
    passed: int = 0  # Records that had killed before, and that its step had recognized by then.


class DeadLetters(Struct, array_like=True):
    """The records that one step of one vertex has put in quarantine."""

    path: str
    step: str
    limit: int | None
    count: int = 0
    last: str = ""
    lines: Part | bytes = b""  # Their file. Version 1 of the journal and the checkpoint has bytes here.

    def too_many(self) -> str:
        return (
            f"more than the limit of {self.limit} record(s) for {self.path} have failed. "
            f"The last was {self.last}"
        )


class Failure(Struct):
    """Why an attempt, and perhaps its job, ended early."""

    # "raised" and "died" count against a vertex's attempts; "hopeless" ends the job at once, and so does
    # "misplaced" once no other daemon is left to try.
    kind: Literal["raised", "died", "hopeless", "misplaced", "lost", "stopped"]
    step: str = ""
    summary: str = ""
    traceback: str = ""
    exception: bytes = b""
    losses: list[Loss] = []
    host: str = ""
    suspects: list[Suspect] = []
    dead_letters: list[DeadLetters] = field(default=[], name="rejects")  # If too many. The name is stored.
    brief: str = ""  # The traceback, cut to fit a screen.
    record: str = ""
    source: str = ""  # The record's file and line.

    def in_full(self) -> str:
        return self._with_record(self.traceback.rstrip() if "Traceback" in self.traceback else self.summary)

    def in_brief(self) -> str:
        return self._with_record(self.brief or self.summary)

    def _with_record(self, text: str) -> str:
        record = [f"The record was {self.record}"] * bool(self.record)
        return "\n".join([text, *record, *[f"It came from {self.source}"] * bool(self.source)])


class Stats(Struct):
    vertices: int = 0
    attempts: int = 0
    backups: int = 0
    shuffles: int = 0
    shuffled_records: int = 0
    shuffled_bytes: int = 0
    remote_bytes: int = 0
    spilled_bytes: int = 0
    counters: Packed = {}
    refinements: dict[str, int] = {}
    reused: int = 0
    quarantined: int = 0


class Package(Struct, array_like=True, frozen=True):
    """A third-party module that a job imports, and the script's version of it."""

    module: str
    version: str


class Offer(Struct):
    """What a daemon is, and has to give."""

    identity: str
    host: str
    workers: int
    memory: int = 0
    place: str = ""  # Where it serves its channels, unless it is in the script's own process.
    rack: str = ""
    disk: str = ""  # Names the folder that holds its tables.
    python: str = ""
    gpus: int = 0


class Message(Struct, tag=True, array_like=True):
    pass


# On every connection to the manager.


class Welcome(Message):
    """The manager speaks first. No later version may change what this starts with."""

    version: str
    patience: float  # Seconds of silence that mean a peer has gone; 0 for never.
    listens_on: str


class Beat(Message):
    pass


class Garbled(Message):
    """Stands for a message that could not be encoded or decoded. It fails the job or attempt, if any."""

    kind: str
    job: int
    attempt: int
    why: str


# From a client to the manager.


class Hello(Message):
    """Starts each connection. The client's other jobs are released."""

    client: str
    jobs: list[int] = []
    released: list[int] = []  # Those whose code it still has.


class Submit(Message):
    job: int
    layout: bytes
    code: bytes
    window: int | None = None  # The most outputs that may be made ahead of the client's reading.
    keep: bool = False  # The outputs are for later jobs, not for the client.
    python: str = ""
    packages: list[Package] = []
    modules: str = ""  # The digest of the archive of local modules.
    archive: bytes = b""  # Left out if the connection's last job had the same.
    events: Literal["none", "if long", "all"] = "none"
    wants_evidence: bool = False  # If a vertex fails it, that one's inputs stay until the job is released.


class Consumed(Message):
    """The client has read this output, and all before it."""

    job: int
    output: int
    digest: int


class Unreadable(Message):
    job: int
    output: int
    failure: Failure


class Collected(Message):
    """The client has this file of quarantined records, unless it was `lost`."""

    job: int
    address: str
    lost: Failure | None = None


class Release(Message):
    """Stop the job if it still runs, and drop all that is held for it. It is passed on to the daemons."""

    job: int


class DropTable(Message):
    """Delete a table's partitions from the daemons' disks. It is passed on to them."""

    table: str
    keep: list[str] = []


class AskStatus(Message):
    pass


class AskStack(Message):
    """For a job's longest-running attempts, and answered with the status first. It is passed on for each."""

    job: int
    attempt: int = 0
    asker: int = 0


class Stack(Message):
    asker: int
    attempt: int
    text: str


class Cancel(Message):
    """Answered with the status."""

    job: int


# From the manager to a client.


class Capacity(Message):
    workers: int
    memory_per_worker: int


class Produced(Message):
    """Without parts: the output is being made again, and will have this digest or yet another."""

    job: int
    output: int
    digest: int
    parts: list[Part]


class Notice(Message):
    job: int
    text: str


class Ended(Message):
    job: int
    stats: Stats
    failure: Failure | None = None
    tries: int = 0
    dead_letters: list[DeadLetters] = []
    evidence: Start | None = None


class Unknown(Message):
    """The manager never had this job, or has forgotten it."""

    job: int


class WantCode(Message):
    """Answered with the job's `Submit`."""

    job: int


class Collect(Message):
    """A file of quarantined records is ready. The job ends only once the client has them all."""

    job: int
    part: Part


class Gauges(Message):
    """From a daemon, now and then."""

    memory_used: int = 0
    scratch_used: int = 0
    scratch_free: int = 0


class DaemonStatus(Struct):
    offer: Offer
    state: str
    running: int
    gauges: Gauges


class AttemptEvent(Struct, array_like=True, gc=False):
    """Times are seconds since its job began."""

    number: int
    vertex: int
    stage: int
    daemon: str
    worker: int  # -1 until a worker has spoken of it.
    state: Literal["running", "won", "failed", "lost", "stopped"]
    began: float
    ended: float
    records: int = 0
    share_done: float = 0.0
    written: int = 0
    spilled: int = 0
    error: str = ""
    phases: dict[str, float] = {}
    lines: dict[str, float] = {}
    counters: Packed = {}


class Edge(Struct, array_like=True, frozen=True):
    source: int
    target: int
    pattern: str
    transport: str


class Line(Struct, array_like=True):
    at: float
    text: str


class JobEvent(Message):
    """What has happened in a job since its last event."""

    job: int
    client: str
    state: str
    seconds: float
    stages: list[tuple[str, int]]  # All of them, each with how many vertices it now has.
    edges: list[Edge]
    attempts: list[AttemptEvent]
    lines: list[Line]
    waiting_for: str = ""
    error: str = ""
    stats: Stats | None = None
    daemons: list[DaemonStatus] = []


class JobStatus(Struct):
    job: int
    client: str
    state: str
    seconds: float
    vertices: int
    finished: int
    running: int
    steps: list[str]
    waiting_for: str = ""


class Status(Message):
    daemons: list[DaemonStatus]
    jobs: list[JobStatus]


# From the manager to a daemon, and on to a worker.


class Check(Message):
    job: int
    packages: list[Package]


class Load(Message):
    job: int
    code: bytes
    modules: str = ""  # To a worker: the folder that the archive was unpacked in.
    archive: bytes = b""  # Left out if the daemon has it.
    keep_modules: list[str] = []


class Start(Message):
    job: int
    attempt: int
    stage: int
    argument: bytes
    failures: int
    inlets: list[Inlet]
    outlets: list[Outlet]
    vertex: int = 0
    basis: int = 0  # A digest of all that it will read.
    share: Share | None = None
    buckets: int = 1  # That `share` is a span of.
    suspects: list[Suspect] | None = None  # None until one of its workers has died.
    gpus: int = 0
    seat: str = ""  # Names a step that at most `seats` of this daemon's workers may ever run.
    seats: int = 0


class Stop(Message):
    attempt: int


class Shorten(Message):
    """Finish as soon as possible, and say how far into the input split that was."""

    attempt: int


class Slots(Message):
    attempt: int
    step: str
    count: int
    due: int  # What it will get once others have given theirs up.
    seconds: float
    serial: int = 0  # Of the question.


class Tickets(Message):
    attempt: int
    step: str
    count: int
    delay: float  # Of the first. The rest follow at the step's rate.


class Pause(Message):
    """No call of this step is to start for so long."""

    attempt: int
    step: str
    seconds: float


class Retire(Message):
    """A daemon tells a worker to clean up and exit."""


class Discard(Message):
    addresses: list[str]


class Prefetch(Message):
    """Vertices that will read these ports of the listed parts are likely to run here."""

    job: int
    listing: bytes
    ports: list[int]


class Copy(Message):
    part: Part
    ports: int


class Dismissed(Message):
    """The daemon has drained, and may exit."""


class Trust(Message):
    """A daemon gives its workers the means to read from other daemons."""

    credentials: bytes
    manager_host: str
    patience: float


# From a daemon or its workers to the manager.


class Finished(Message):
    attempt: int
    parts: list[Part]
    seconds: float = 0.0
    spilled_bytes: int = 0
    counters: Packed = {}
    remote_bytes: int = 0
    reached: int | None = None
    dead_letters: list[DeadLetters] = []
    reused: bool = False
    recomputed: str = ""  # Why the checkpoint could not be used.
    records_read: int = 0
    phases: dict[str, float] = {}  # Seconds, if it was sampled.
    lines: dict[str, float] = {}
    worker: int = 0


class Failed(Message):
    attempt: int
    failure: Failure
    worker: int = 0


class Advanced(Message):
    attempt: int
    records: int
    share_done: float
    spilled: int
    worker: int = 0


class Claim(Struct, array_like=True):
    """An attempt that a daemon runs, or has finished, of which the manager may know nothing."""

    job: int
    attempt: int
    vertex: int
    basis: int
    finished: Finished | None = None


class Joined(Message):
    """Starts each connection, and says all that the daemon has from earlier ones."""

    offer: Offer
    jobs: list[int] = []
    claims: list[Claim] = []
    addresses: list[str] = []
    draining: bool = False


class Checked(Message):
    job: int
    found: list[tuple[Package, str | None]]  # Each with the daemon's version, if it has one.


class Copied(Message):
    address: str
    whole: bool


class Drain(Message):
    pass


class PipeOpened(Message):
    """A writer's address. The manager passes it on to each reading attempt."""

    attempt: int
    bundle: int
    position: int
    address: str
    place: str = ""


class WantSlots(Message):
    attempt: int
    step: str
    limit: int
    in_flight: int
    allowed: int
    wanted: int
    serial: int = 0


class WantTickets(Message):
    attempt: int
    step: str
    rate: float
    count: int


class WantPause(Message):
    """With no seconds, it only asks whether the step is paused."""

    attempt: int
    step: str
    seconds: float


class Remark(Message):
    """For the user, once in a job."""

    attempt: int
    text: str


class Watched(Message):
    """A worker tells its daemon that the running attempt's calls have deadlines."""


class Furnished(Message):
    """A worker tells its daemon that it has something to clean up."""


class Retiring(Message):
    """A worker tells its daemon that it takes no more attempts."""


# From a worker to the client, by way of its daemon and the manager.


class Printed(Message):
    job: int
    stream: Literal["stdout", "stderr"]
    text: bytes


class Logged(Message):
    job: int
    record: bytes
    text: str = ""


# To the daemon that holds channels.


class Fetch(Message):
    channels: list[tuple[str, int]]  # Addresses and ports.
    skip: int = 0  # Records at the start that the reader does not need.
    relay_of: int = 0  # A job for which the daemon is itself fetching them.


AttemptCommand = Stop | Shorten | Slots | Tickets | Pause | PipeOpened
WorkerCommand = Load | Start | Release | AttemptCommand

_encoder = msgspec.msgpack.Encoder()
_listings = msgspec.msgpack.Decoder(list[Part])


def listing_of(parts: list[Part]) -> bytes:
    return _encoder.encode(parts)


def files_of(letters: list[DeadLetters]) -> list[Part]:
    return [each.lines for each in letters if isinstance(each.lines, Part)]


def files_left_by(outcome: Finished | Failed) -> list[Part]:
    if isinstance(outcome, Failed):
        return files_of(outcome.failure.dead_letters)
    return outcome.parts + files_of(outcome.dead_letters)


def parts_in(listing: bytes) -> list[Part]:
    return _listings.decode(listing)
