"""Control messages as a stream of bytes: each is its length, then its msgpack."""

import struct
from typing import Union

import msgspec

from adryad.errors import ProtocolError
from adryad.wire.messages import Message

MOST_MESSAGE_BYTES = 2 << 30
_LENGTH = struct.Struct("<Q")
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Union[*Message.__subclasses__()])


def encode(message: Message) -> bytes:
    body = _encoder.encode(message)
    return _LENGTH.pack(len(body)) + body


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
            if size > MOST_MESSAGE_BYTES:
                raise ProtocolError(
                    f"a message of {size:,} bytes is over the limit of {MOST_MESSAGE_BYTES:,}"
                )
            if len(buffer) < (end := start + _LENGTH.size + size):
                break
            try:
                messages.append(_decoder.decode(buffer[end - size : end]))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise ProtocolError(f"a message cannot be read: {error}") from None
            start = end
        del buffer[:start]
        return messages
