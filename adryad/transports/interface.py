"""The transport interface. tests/unit/test_transport_contract.py holds each transport to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from adryad.graph.transport_names import transport_class
from adryad.records.codec import Buffer
from adryad.wire.frames import HEADER_BYTES, Frame, Header, end_of_stream


class Writer(ABC):
    """The writing ends of one vertex's channels in one bundle, numbered from 0."""

    address: str  # Where readers find the channels.
    wanted = True  # False once every reader has closed early, so that the vertex can stop.

    async def connect(self) -> None:  # noqa: B027
        """Wait for the readers, where they must be there first. They have been told `address`."""

    @abstractmethod
    async def write(self, ports: Sequence[int], frame: Frame) -> None:
        """Add the frame to each port. Its buffers may change once this returns."""

    @abstractmethod
    async def finish(self) -> None:
        """Mark every port as complete."""

    @abstractmethod
    def close(self) -> None:
        """Free all that is held. If `finish` did not return first, readers must get an error."""


class Reader(ABC):
    @abstractmethod
    async def read(self) -> Frame | None:
        """The next frame, or None after the last. A fault raises `ChannelLost` or `OSError`."""

    async def skip(self, records: int) -> int:
        """Pass over whole frames, of at most this many records, if that is cheap. Says how many."""
        return 0

    @abstractmethod
    def close(self) -> None:
        """Free all that is held, at any point. This is no fault for the writer."""


class Transport(ABC):
    streams: ClassVar[bool] = False  # Whether readers run while the writer does, and not after it.

    @abstractmethod
    async def create(self, path: str, ports: int) -> Writer:
        """`path` is unique and in private scratch. Files that start with it go if the attempt fails."""

    @abstractmethod
    async def open(self, address: str, port: int) -> Reader: ...

    async def discard(self, address: str) -> None:  # noqa: B027
        """Delete finished channels that nothing will read again."""


class StreamWriter(Writer):
    """Writes each port as a stream of bytes that a `StreamReader` can check."""

    def __init__(self, address: str, ports: int) -> None:
        self.address = address
        self._frames = [0] * ports

    @abstractmethod
    async def send(self, port: int, parts: list[Buffer]) -> None:
        """Add these bytes to the port's stream."""

    async def write(self, ports: Sequence[int], frame: Frame) -> None:
        parts = frame.sealed()
        for port in ports:
            self._frames[port] += 1
            await self.send(port, parts)

    async def finish(self) -> None:
        for port, frames in enumerate(self._frames):
            await self.send(port, [end_of_stream(frames)])

    def close(self) -> None:
        """Override this if anything stays open between sends."""


class StreamReader(Reader):
    """Reads what a `StreamWriter` sent from any stream of bytes, and checks it."""

    _frames = 0

    @abstractmethod
    async def receive(self, size: int) -> Buffer:
        """The next `size` bytes, in a buffer of their own. Fewer means that the stream broke off."""

    async def read(self) -> Frame | None:
        header = Header.parse(await self.receive(HEADER_BYTES))
        if header.ends_stream(self._frames):
            return None
        self._frames += 1
        return header.frame(await self.receive(header.size))


@cache
def transport(name: str) -> Transport:
    """The transport that `via(name)` means."""
    made: Transport = transport_class(name)()
    return made
