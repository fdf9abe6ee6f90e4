"""The TCP transport: each channel is a stream, and the kernel's buffers are the back-pressure."""

import socket
from collections.abc import Callable

from adryad.transports.pipes import PipeTransport, Receiver, Sender


class TcpTransport(PipeTransport):
    family = socket.AF_INET

    def bind(self, path: str) -> tuple[socket.socket, Callable[[], None]]:
        return socket.create_server(("127.0.0.1", 0)), lambda: None

    def sender(self, sock: socket.socket, ports: int) -> Sender:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Sender(sock)

    def receiver(self, sock: socket.socket, proof: bytes) -> Receiver:
        return Receiver(sock, proof)
