"""Control messages as a stream of bytes: each is its length, then its msgpack.

A message that cannot be encoded or decoded would be sent again on each new connection. So it ends none: a
stand-in takes its place, and fails its job with the cause.
"""

import struct
from typing import Any, Union

import msgspec

from adryad.errors import ProtocolError
from adryad.wire.messages import Failed, Failure, Garbled, Message, Printed

MOST_MESSAGE_BYTES = 2 << 30
_LENGTH = struct.Struct("<Q")
_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}
_ONLY_SHOWN = {"Logged", "JobEvent", "Notice", "Printed"}
_UNREADABLE = ValueError, RecursionError, msgspec.DecodeError
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Union[*_KINDS.values()])


def encode(message: Message) -> bytes:
    try:
        body = _encoder.encode(message)
        _check_size(len(body))
    except Exception as error:
        fields = msgspec.structs.asdict(message)
        body = _encoder.encode(_stand_in(type(message).__name__, fields, f"sent ({error})"))
    return _LENGTH.pack(len(body)) + body


def _check_size(size: int) -> None:
    if size > MOST_MESSAGE_BYTES:
        raise ProtocolError(f"a message of {size:,} bytes is over the limit of {MOST_MESSAGE_BYTES:,}")


def _decode(body: bytearray) -> Message:
    try:
        return _decoder.decode(body)
    except _UNREADABLE as error:
        cause = str(error)
    try:
        tag, *values = msgspec.msgpack.decode(body, type=list[msgspec.Raw])
        kind = _KINDS[msgspec.msgpack.decode(tag, type=str)]
        fields = {
            name: msgspec.msgpack.decode(value)
            for name, value in zip(kind.__struct_fields__, values, strict=False)
            if name in ("job", "attempt")
        }
    except (*_UNREADABLE, KeyError):  # It is not from adryad.
        raise ProtocolError(f"a message cannot be read: {cause}") from None
    return _stand_in(kind.__name__, fields, f"read ({cause})")


def _stand_in(kind: str, fields: dict[str, Any], cause: str) -> Message:
    job, attempt = (
        number if type(number := fields.get(name)) is int and 0 <= number < 1 << 64 else 0
        for name in ("job", "attempt")
    )
    why = f"a {kind} message could not be {cause:.500}".encode(errors="backslashreplace").decode()
    if kind in ("Finished", "Failed") and attempt:
        return Failed(attempt, Failure("hopeless", summary=why))
    if kind in _ONLY_SHOWN:
        return Printed(job, "stderr", f"adryad: {why}\n".encode())
    return Garbled(kind, job, attempt, why)


class Parser:
    """Turns a stream of bytes, in pieces of any size, into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages, start = [], 0
        while len(buffer) - start >= _LENGTH.size:
            (size,) = _LENGTH.unpack_from(buffer, start)
            _check_size(size)
            if len(buffer) < (end := start + _LENGTH.size + size):
                break
            messages.append(_decode(buffer[end - size : end]))
            start = end
        del buffer[:start]
        return messages
