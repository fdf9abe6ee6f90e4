"""How frames get from one vertex to another. A package that adds a transport needs only these names."""

from adryad.transports.interface import Reader, StreamReader, StreamWriter, Transport, Writer, transport
from adryad.wire.frames import Frame, end_of_stream

__all__ = [
    "Frame",
    "Reader",
    "StreamReader",
    "StreamWriter",
    "Transport",
    "Writer",
    "end_of_stream",
    "transport",
]
