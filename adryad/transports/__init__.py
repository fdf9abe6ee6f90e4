"""Transports, which carry frames between vertices. A package that adds one needs only these names."""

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
