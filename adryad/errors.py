"""Every error that adryad raises."""

from typing import Any


class AdryadError(Exception):
    """The base of all of adryad's errors."""


class JobFailed(AdryadError):
    """A job could not finish. `__cause__` is the exception that stopped it, where there was one."""


class RemoteError(AdryadError):
    """The base of the stand-ins for exceptions that could not travel from a worker to the script."""


class UsageError(AdryadError, ValueError, TypeError):
    """An argument or option that adryad cannot work with."""


class CaptureError(UsageError):
    """A function or value that cannot be sent to another process."""


class GraphError(UsageError):
    """A graph that cannot run as it is written."""


class BadKeyError(UsageError):
    """A key that cannot be hashed or compared."""


class DataError(AdryadError, ValueError):
    """Data that is not what the job says it is. Running again would not help, so it is not retried."""


class EmptyDataset(AdryadError, ValueError):
    """An action such as `first` or `min`, on a dataset with no records."""


class InputNotFound(AdryadError, FileNotFoundError):
    """A path or pattern that matches no file."""


class OutputExists(AdryadError, FileExistsError):
    """A writer's folder that is in the way."""


class ChannelLost(AdryadError):
    """A channel that is missing, damaged or cut short."""

    def __init__(self, message: str, losses: list[Any] | None = None) -> None:
        super().__init__(message)
        self.losses = losses or []  # The stored parts at fault, for the manager to make again.


class ChannelDamaged(ChannelLost):
    """The daemon that was asked for a channel cannot read it."""


class ClusterError(AdryadError):
    """A manager that cannot be reached, or that does not match this token or version."""


class ProtocolError(AdryadError):
    """Bytes from a peer that are not a message."""


class WorkerDied(AdryadError):
    """What a quarantine gives as the error of a record that killed its worker process."""


class DiskFault(DataError):
    """A fault of one daemon's own disk, which another daemon may not have."""


class ScratchFull(AdryadError):
    """The disk that holds intermediate files has no room left."""


def reason(error: BaseException) -> str:
    """What went wrong on a connection, without its number."""
    return getattr(error, "strerror", None) or str(error) or "no answer"
