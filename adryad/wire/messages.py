"""The control messages between clients, the manager, daemons and workers, and their encoding."""

import struct
from typing import Literal

import msgspec
from msgspec import Struct


class Part(Struct, array_like=True, frozen=True):
    """What one attempt wrote for one bundle of channels."""

    transport: str
    address: str
    records: int = 0
    size: int = 0


class Inlet(Struct, array_like=True):
    """Channels to read: `port` of each part. A pipe's address is empty until its writer announces it."""

    bundle: int
    port: int
    parts: list[Part]


class Outlet(Struct, array_like=True):
    """Channels to write."""

    bundle: int
    transport: str
    ports: int


class Failure(Struct):
    """Why an attempt, and perhaps its job, ended early."""

    # Only "raised" and "died" count against a vertex's attempts; "hopeless" ends the job at once.
    kind: Literal["raised", "died", "hopeless", "lost", "stopped"]
    step: str = ""
    summary: str = ""
    traceback: str = ""
    exception: bytes = b""


class Stats(Struct):
    vertices: int = 0
    attempts: int = 0
    shuffles: int = 0
    shuffled_records: int = 0
    shuffled_bytes: int = 0
    remote_bytes: int = 0
    spilled_bytes: int = 0
    counters: dict[str, int | float] = {}


class Message(Struct, tag=True, array_like=True):
    pass


# From a client to the manager.


class Submit(Message):
    job: int
    layout: bytes
    code: bytes
    window: int | None = None  # The most outputs that may be made ahead of the client's reading.


class Consumed(Message):
    """The client has read this output, and all before it."""

    job: int
    output: int


class Release(Message):
    """Stop the job if it still runs, and drop all that is held for it. It is passed on to the daemons."""

    job: int


# From the manager to a client.


class Produced(Message):
    job: int
    output: int
    part: Part


class Notice(Message):
    job: int
    text: str


class Ended(Message):
    job: int
    stats: Stats
    failure: Failure | None = None
    tries: int = 0


# From the manager to a daemon, and on to a worker.


class Load(Message):
    job: int
    code: bytes


class Start(Message):
    job: int
    attempt: int
    stage: int
    argument: bytes
    failures: int
    inlets: list[Inlet]
    outlets: list[Outlet]


class Stop(Message):
    attempt: int


class Discard(Message):
    parts: list[Part]


# From a daemon or its workers to the manager.


class Joined(Message):
    host: str
    workers: int


class PipeOpened(Message):
    """A writer's address. The manager passes it on as news for each reading attempt."""

    attempt: int
    bundle: int
    position: int
    address: str


class Finished(Message):
    attempt: int
    parts: list[Part]
    seconds: float = 0.0
    spilled_bytes: int = 0
    counters: dict[str, int | float] = {}


class Failed(Message):
    attempt: int
    failure: Failure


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


_LENGTH = struct.Struct("<Q")
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(
    Submit | Consumed | Release | Produced | Notice | Ended | Load | Start | Stop | Discard
    | Joined | PipeOpened | Finished | Failed | Retiring | Printed | Logged
)  # fmt: skip


def encode(message: Message) -> bytes:
    body = _encoder.encode(message)
    return _LENGTH.pack(len(body)) + body


class Parser:
    """Turns a stream of bytes, in pieces of any size, into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(_decoder.decode(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
