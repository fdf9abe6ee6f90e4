"""The events that a daemon's core is told of, and the instructions that it gives to its shell."""

from msgspec import Struct

from adryad.wire import messages as m


class FromWorker(Struct, gc=False):
    message: m.Message


class Connected(Struct):
    """A connection to the manager has opened."""


class Disconnected(Struct):
    """The connection to the manager has closed."""


class DrainRequested(Struct):
    """The daemon has had SIGTERM."""


class DrainTimedOut(Struct):
    connections: int  # How many there had been when the timer was set.


class Downloaded(Struct):
    path: str
    size: int = 0  # The bytes that crossed the network.
    losses: list[m.Loss] = []
    why: str = ""  # The cause of the losses.
    error: str = ""  # A fault of this machine, for which the other daemon is not to blame.


class ScratchMissing(Struct):
    """The scratch folder has been deleted, and another may have taken its name. It precedes a `Start`."""


class ScratchPrepared(Struct):
    number: int
    was_deleted: bool = False
    error: str = ""  # Why it cannot be made again.


# A bare message is from the manager.
Event = (
    m.Message
    | FromWorker
    | Connected
    | Disconnected
    | DrainRequested
    | DrainTimedOut
    | Downloaded
    | ScratchMissing
    | ScratchPrepared
)


class ToManager(Struct, gc=False):
    message: m.Message


class ToWorkers(Struct, gc=False):
    message: m.WorkerCommand


class StartDownload(Struct):
    """Fetch channels from the daemon at `place` into the ports of a new file. Answered with `Downloaded`."""

    path: str
    place: str
    request: m.Fetch


class CancelDownload(Struct):
    """Stop a download without an answer, and delete its file."""

    path: str


class Delete(Struct):
    """Delete stored channels, each named by its transport and address."""

    channels: list[tuple[str, str]]


class PrepareScratch(Struct):
    """See that the scratch folder exists, with just these archives of modules unpacked in `folder`.

    Each is answered with `ScratchPrepared`, in order.
    """

    number: int
    folder: str
    archives: dict[str, bytes]  # By digest.


class SetTimer(Struct):
    seconds: float
    event: Event


class Exit(Struct):
    dismissed: bool = False  # The manager has let it go, so its files are safe elsewhere.
    error: str = ""  # Why the manager will not have it.


# A bare message is a question or an order from the manager that takes only I/O.
Instruction = (
    ToManager
    | ToWorkers
    | StartDownload
    | CancelDownload
    | Delete
    | PrepareScratch
    | SetTimer
    | Exit
    | m.AskStack
    | m.Check
    | m.DropTable
)
