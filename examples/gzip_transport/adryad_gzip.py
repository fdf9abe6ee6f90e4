"""A transport that keeps each channel in a gzip file of its own."""

import glob
import gzip
import os
import zlib

from adryad import ChannelLost
from adryad.transports import StreamReader, StreamWriter, Transport


class GzipTransport(Transport):
    async def create(self, path, ports):
        return GzipWriter(path, ports)

    async def open(self, address, port):
        return GzipReader(f"{address}{port}.gz")

    async def discard(self, address):
        for path in glob.glob(f"{glob.escape(address)}*.gz"):
            os.remove(path)


class GzipWriter(StreamWriter):
    async def send(self, port, parts):
        with gzip.open(f"{self.address}{port}.gz", "ab", compresslevel=1) as file:
            file.writelines(parts)


class GzipReader(StreamReader):
    def __init__(self, path):
        self.file = gzip.GzipFile(path)

    async def receive(self, size):
        try:
            return bytearray(self.file.read(size))
        except (EOFError, zlib.error) as error:
            raise ChannelLost(str(error)) from error

    def close(self):
        self.file.close()
