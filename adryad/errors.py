"""Every error that adryad raises."""

from typing import Any


class AdryadError(Exception):
    """The base of all of adryad's errors. Each holds its message and its cause, and no dataset.

    >>> try:
    ...     ad.range(0).first()
    ... except ad.AdryadError as error:
    ...     print(type(error).__name__)
    EmptyDataset
    """


class JobFailed(AdryadError):
    """A job could not finish. `__cause__` is the exception that stopped it, where there was one.

    >>> try:
    ...     ad.range(1).map(lambda n: 1 / n).collect()
    ... except ad.JobFailed as error:
    ...     print(repr(error.__cause__))
    ZeroDivisionError('division by zero')
    """


class RemoteError(AdryadError):
    """The base of the stand-ins for exceptions that could not travel from a worker to the script.

    Each holds the name, message and `traceback` of the original.

    >>> import threading
    >>> def fail(n):
    ...     raise KeyError(threading.Lock())
    >>> try:
    ...     ad.range(1).map(fail).collect()
    ... except ad.JobFailed as error:
    ...     print(isinstance(error.__cause__, ad.RemoteError), type(error.__cause__).__name__)
    True KeyError
    """


class UsageError(AdryadError, ValueError, TypeError):
    """An argument or option that adryad cannot work with.

    >>> ad.range(3).limit(-1)
    Traceback (most recent call last):
    adryad.errors.UsageError: the limit must be a whole number of at least 0, not -1
    """


class StateChanged(UsageError):
    """A function has changed a captured value, which its code did not show. Its `args` name the two."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} changed `{self.args[1]}`, so it must see the records in order. "
            "Call it from a function that you give to `apply`"
        )


class CaptureError(UsageError):
    """A function or value that cannot be sent to another process.

    >>> numbers = ad.range(3)
    >>> numbers.map(lambda n: n / numbers.count())
    Traceback (most recent call last):
    adryad.errors.CaptureError: ...a dataset cannot be used inside a function...
    """


class GraphError(UsageError):
    """A graph that cannot run as it is written.

    >>> ad.distribute() | print
    Traceback (most recent call last):
    adryad.errors.GraphError: print is not a graph; decorate it with `@ad.program`
    """


class BadKeyError(UsageError):
    """A key that cannot be hashed or compared.

    >>> try:
    ...     ad.from_iterable([1, "a"]).sort().collect()
    ... except ad.JobFailed as error:
    ...     print(type(error.__cause__).__name__)
    BadKeyError
    """


class DataError(AdryadError, ValueError):
    """Data that is not what the job says it is. Running again would not help, so it is not retried.

    >>> try:
    ...     ad.from_iterable([2, 1]).assume_sorted().collect()
    ... except ad.JobFailed as error:
    ...     print(type(error.__cause__).__name__)
    DataError
    """


class EmptyDataset(AdryadError, ValueError):
    """An action such as `first` or `min`, on a dataset with no records.

    >>> ad.range(0).first()
    Traceback (most recent call last):
    adryad.errors.EmptyDataset: first needs at least one record, and the dataset has none; `take(1)` tells
    """


class InputNotFound(AdryadError, FileNotFoundError):
    """A path or pattern that matches no file.

    >>> ad.read_text("*.log").count()
    Traceback (most recent call last):
    adryad.errors.InputNotFound: ...*.log...
    """


class OutputExists(AdryadError, FileExistsError):
    """A writer's folder or table that is in the way.

    >>> ad.range(3).write_text("numbers")
    >>> ad.range(3).write_text("numbers")
    Traceback (most recent call last):
    adryad.errors.OutputExists: ...overwrite=True...
    """


class ChannelLost(AdryadError):
    """A channel that is missing, damaged or cut short. The manager has its records made again.

    A program that reads `inputs` may meet it, and should let it pass.

    >>> @ad.program
    ... async def total(inputs):
    ...     try:
    ...         yield sum([n async for n in inputs])
    ...     except ad.ChannelLost:
    ...         print("this vertex will run again")
    ...         raise
    >>> ad.from_graph(ad.range(4).to_graph() >> total).collect()
    [6]
    """

    def __init__(self, message: str, losses: list[Any] | None = None) -> None:
        super().__init__(message)
        self.losses = losses or []  # The stored parts at fault, for the manager to make again.


class ChannelDamaged(ChannelLost):
    """The daemon that was asked for a channel cannot read it."""


class ClusterError(AdryadError):
    """A manager that cannot be reached, or that does not match this token or version.

    >>> with ad.connect("head-node"):
    ...     ad.range(10).sum()
    Traceback (most recent call last):
    adryad.errors.ClusterError: cannot reach a manager at head-node:7470: ...
    """


class ProtocolError(AdryadError):
    """Bytes from a peer that are not a message, or a message that has no handler."""


class ServerUnavailable(AdryadError):
    """A server of files whose fault has not passed in time. Another attempt may do better."""


class WorkerDied(AdryadError):
    """What a quarantine gives as the error of a record that killed its worker process."""


class DiskFault(DataError):
    """A fault of one daemon's own disk, which another daemon may not have."""


class ScratchFull(AdryadError):
    """The disk that holds intermediate files has no room left. It is the cause of a `JobFailed`.

    >>> try:
    ...     print(ad.range(3).sort(reverse=True).collect())
    ... except ad.JobFailed as error:
    ...     if not isinstance(error.__cause__, ad.ScratchFull):
    ...         raise
    ...     print("choose a larger disk with --scratch")
    [2, 1, 0]
    """


def reason(error: BaseException) -> str:
    """What went wrong on a connection, without its number."""
    return getattr(error, "strerror", None) or str(error) or "no answer"
