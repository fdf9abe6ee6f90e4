"""What every transport must do, whether it stores or streams, and whoever wrote it."""

import asyncio
import errno
import json
import os
import signal
import socket
import sys
import tomllib
from contextlib import ExitStack, suppress

import pytest
from support import ROOT

import adryad as ad
from adryad import platform
from adryad.transports import Frame, compression, end_of_stream, file, transport
from adryad.wire.frames import frame_of

PACKAGE = ROOT / "examples/gzip_transport"
STORED, PIPES = ["file", "gzip"], ["tcp", "shm"]
LOST = (ad.ChannelLost, OSError)
MIB = 1 << 20

every = pytest.mark.parametrize("name", STORED + PIPES)
stored = pytest.mark.parametrize("name", STORED)
pipes = pytest.mark.parametrize("name", PIPES)


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    """Make the example package visible, as an editable install would."""
    site = tmp_path_factory.mktemp("site")
    groups = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"{name} = {target}" for name, target in groups["adryad.transports"].items()]
    extras = ["wrong = os:getcwd", f"stuck = {__name__}:Stuck"]
    (info := site / "adryad_gzip-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: adryad-gzip\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[adryad.transports]", *lines, *extras]))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.syspath_prepend(PACKAGE)
        yield


class Channels:
    """Opens ends of one transport, and closes them after the test."""

    def __init__(self, name, path, stack):
        self.transport, self.path, self._stack = transport(name), str(path), stack

    async def writer(self, ports=1):
        writer = await self.transport.create(self.path, ports)
        self._stack.callback(writer.close)
        return writer

    async def reader(self, address, port=0):
        reader = await self.transport.open(address, port)
        self._stack.callback(reader.close)
        return reader

    async def read_all(self, address, port=0):
        return await drain(await self.reader(address, port))

    async def exchange(self, write, *reads):
        """Run a writer and a reader for each port, in the order that the transport calls for."""
        writer = await self.writer(len(reads))

        async def writing():
            try:
                await writer.connect()
                await write(writer)
            finally:
                writer.close()

        async def reading(port):
            return await reads[port](await self.reader(writer.address, port))

        task = asyncio.create_task(writing())
        if not self.transport.streams:
            await asyncio.wait([task])
        try:
            return await asyncio.gather(*map(reading, range(len(reads))))
        finally:
            await asyncio.wait([task])
            task.cancelled() or task.result()


@pytest.fixture
def channels(name, tmp_path):
    with ExitStack() as stack:
        yield Channels(name, tmp_path / "1-", stack)


async def drain(reader):
    payloads = []
    while frame := await reader.read():
        payloads.append(b"".join(frame.parts))
    return payloads


def sending(payloads, finish=True):
    async def write(writer):
        for payload in payloads:
            await writer.write([0], Frame(1, [payload]))
        if finish:
            await writer.finish()

    return write


@every
async def test_ports_keep_their_frames_in_order_and_may_be_empty(channels):
    async def write(writer):
        for n in range(500):
            await writer.write([0, 2] if n % 2 else [2], Frame(1, [b"%d" % n, b"", memoryview(b"!")]))
        await writer.finish()

    every_one = [b"%d!" % n for n in range(500)]
    assert await channels.exchange(write, drain, drain, drain) == [every_one[1::2], [], every_one]


@every
async def test_a_frame_larger_than_any_buffer(channels):
    payloads = [b"before", os.urandom(MIB + 1) * 20, b"after"]
    assert await channels.exchange(sending(payloads), drain) == [payloads]


@every
async def test_buffers_belong_to_each_end(channels):
    async def write(writer):
        buffer = bytearray(100_000)
        for n in range(100):
            buffer[:] = bytes([n]) * len(buffer)
            await writer.write([0], Frame(n + 1, [buffer]))
        await writer.finish()

    async def hold(reader):
        return [await reader.read() for _ in range(100)]

    (frames,) = await channels.exchange(write, hold)
    for n, frame in enumerate(frames):
        assert (frame.records, b"".join(frame.parts)) == (n + 1, bytes([n]) * 100_000)
        assert not memoryview(frame.parts[0]).readonly


@every
async def test_a_slow_reader_gets_all_and_holds_a_streaming_writer_back(channels):
    written = 0

    async def write(writer):
        nonlocal written
        for n in range(64):
            await writer.write([0], Frame(1, [bytes([n]) * MIB]))
            written += 1
        await writer.finish()

    async def slowly(reader):
        leads = []
        for n in range(64):
            for _ in range(20):
                await asyncio.sleep(0)
            leads.append(written - n)
            assert b"".join((await reader.read()).parts) == bytes([n]) * MIB
        assert await reader.read() is None
        return max(leads)

    (lead,) = await channels.exchange(write, slowly)
    assert lead < 48 if channels.transport.streams else lead == 64


@every
@pytest.mark.parametrize("frames", [0, 1])
async def test_closing_early_harms_neither_the_writer_nor_other_readers(channels, frames):
    async def write(writer):
        for _ in range(16):
            await writer.write([0, 1], Frame(1, [bytes(MIB)]))
        assert writer.wanted
        await writer.finish()

    async def leave(reader):
        for _ in range(frames):
            await reader.read()
        reader.close()

    assert await channels.exchange(write, leave, drain) == [None, [bytes(MIB)] * 16]


@every
@pytest.mark.parametrize("frames", [0, 3])
async def test_a_writer_that_closes_unfinished_is_an_error(channels, frames):
    with pytest.raises(LOST):
        await channels.exchange(sending([b"x"] * frames, finish=False), drain)


@every
async def test_a_cancelled_writer_is_an_error(channels):
    async def write(writer):
        asyncio.current_task().cancel()  # Takes effect at its first wait, which for a pipe is in mid-frame.
        await writer.write([0], Frame(1, [bytes(48 * MIB)]))
        await asyncio.Event().wait()

    with pytest.raises(LOST):
        await channels.exchange(write, drain)


@every
async def test_nothing_is_left_open_or_stored(channels, tmp_path):
    before = set(os.listdir("/proc/self/fd"))
    addresses = []

    async def write(writer):
        addresses.append(writer.address)
        await sending([b"x"])(writer)

    async def read(reader):
        await drain(reader)
        reader.close()

    await channels.exchange(write, read, read)
    await channels.transport.discard(*addresses)
    assert set(os.listdir("/proc/self/fd")) <= before
    assert not os.listdir(tmp_path)


@pipes
async def test_a_cancelled_reader_frees_the_writer(channels):
    cancelled = asyncio.Event()

    async def write(writer):
        await cancelled.wait()
        while writer.wanted:
            await writer.write([0], Frame(1, [bytes(MIB)]))

    async def give_up(reader):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.read(), 0.01)
        reader.close()
        cancelled.set()

    await channels.exchange(write, give_up)


# Real processes, really killed.

CHILD = """
import asyncio, os, signal, sys
from adryad.transports import Frame, transport

async def write(name, path):
    writer = await transport(name).create(path, 1)
    print(writer.address, flush=True)
    await writer.connect()
    for _ in range(3):
        await writer.write([0], Frame(1, [bytes(100_000)]))
    os.kill(os.getpid(), signal.SIGKILL)

async def read(name, address):
    await (await transport(name).open(address, 0)).read()
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
"""


async def child(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", CHILD, *arguments, env=environment, stdout=asyncio.subprocess.PIPE
    )


@every
async def test_a_killed_writer_is_an_error(name, channels):
    process = await child("write", name, channels.path)
    address = (await process.stdout.readline()).decode().strip()
    if not channels.transport.streams:
        await process.wait()
    with pytest.raises(LOST):
        await channels.read_all(address)
    assert await process.wait() == -signal.SIGKILL


@every
async def test_a_killed_reader_frees_the_writer_and_spoils_nothing_stored(name, channels):
    writer = await channels.writer()
    if channels.transport.streams:
        process = await child("read", name, writer.address)
        await writer.connect()
        while writer.wanted:
            await writer.write([0], Frame(1, [bytes(MIB)]))
        assert await process.wait() == -signal.SIGKILL
    else:
        await sending([b"a", b"b"])(writer)
        assert await (await child("read", name, writer.address)).wait() == -signal.SIGKILL
        assert await channels.read_all(writer.address) == [b"a", b"b"]


# Damage.


@stored
async def test_no_cut_or_changed_byte_in_a_file_gives_a_wrong_answer(channels, tmp_path):
    payloads = [os.urandom(20), os.urandom(30)]
    await sending(payloads)(writer := await channels.writer())
    (path,) = tmp_path.iterdir()
    whole, noticed = path.read_bytes(), 0
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                assert await channels.read_all(writer.address) == payloads  # Some of gzip's bytes are idle.
            except LOST:
                noticed += 1
    assert noticed > len(whole)
    path.unlink()
    with pytest.raises(LOST):
        await channels.read_all(writer.address)


class Damaged(Frame):
    """A frame whose bytes are spoiled after they were sealed, as a faulty medium would."""

    def sealed(self):
        return [self.spoil(b"".join(super().sealed()))]


@pipes
@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data * 2,
        lambda data: data[:7] + b"\x7f" + data[8:],
        lambda data: data[:-1] + b"?",
    ],
    ids=["dropped", "cut header", "cut payload", "repeated", "huge length", "changed payload"],
)
async def test_damage_in_a_stream_is_an_error(channels, spoil):
    async def write(writer):
        frame = Damaged(1, [b"payload"])
        frame.spoil = spoil
        await writer.write([0], frame)
        await writer.finish()

    with pytest.raises(LOST):
        await channels.exchange(write, drain)


# Strangers.


@pipes
async def test_a_stranger_gets_nothing_and_holds_nobody_up(channels):
    writer = await channels.writer()
    _, proof, place = json.loads(writer.address)
    connecting = asyncio.create_task(writer.connect())
    with socket.socket(channels.transport.family) as silent:
        silent.connect(place if isinstance(place, str) else tuple(place))
        with pytest.raises(LOST):
            await channels.read_all(json.dumps(["00" * 32, proof, place]))
        assert not connecting.done()
        reader = await channels.reader(writer.address)
        await connecting
        await sending([b"private"])(writer)
        assert await drain(reader) == [b"private"]
        with suppress(ConnectionError):
            assert silent.recv(1) == b""


@pipes
async def test_a_reader_refuses_a_listener_that_is_not_its_writer(channels, tmp_path):
    secret, proof, _ = json.loads((await channels.writer()).address)
    with channels.transport.bind(str(tmp_path / "other"))[0] as listener:
        listener.listen()
        address = json.dumps([secret, proof, listener.getsockname()], default=bytes.decode)
        reader = await channels.reader(address)
        with listener.accept()[0] as impostor:
            impostor.sendall(impostor.recv(32) + end_of_stream(0))
            with pytest.raises(ad.ChannelLost, match="writer did not answer"):
                await reader.read()


# What is one transport's own.


@pytest.mark.parametrize("name", ["shm"])
async def test_shm_works_where_the_system_gives_no_shared_memory(channels, monkeypatch):
    def refuse(size):
        raise OSError(errno.ENOSYS, "not here")

    monkeypatch.setattr(platform, "anonymous_file", refuse)
    payloads = [os.urandom(5 * MIB), b"x"]
    assert await channels.exchange(sending(payloads), drain) == [payloads]


@pytest.mark.parametrize("name", ["file"])
@pytest.mark.parametrize(
    ("disk_speed", "compressible", "packed"), [(20e6, True, 14), (20e6, False, 0), (5e9, True, 0)]
)
async def test_files_are_compressed_only_while_it_pays(
    channels, monkeypatch, disk_speed, compressible, packed
):
    class Timed(compression.Compression):
        def wrote(self, size, seconds):
            super().wrote(size, size / disk_speed)

    monkeypatch.setattr(file, "Compression", lambda: Timed(window=2 * MIB))
    monkeypatch.setattr(compression, "time", type("Clock", (), {"perf_counter": lambda: 0.0}))
    records = [bytes(MIB) if compressible else os.urandom(MIB)]

    async def write(writer):
        for _ in range(16):
            await writer.write([0], frame_of(records))
        await writer.finish()

    async def read(reader):
        return [await reader.read() for _ in range(16)]

    (frames,) = await channels.exchange(write, read)
    assert [frame.decode() for frame in frames] == [records] * 16
    assert sum(frame.compressed for frame in frames) == packed


async def test_a_packages_transport_runs_a_job():
    @ad.program
    async def numbers(inputs):
        yield ad.Batch(range(ad.context().index, 10_000, 3))

    @ad.program
    async def total(inputs):
        yield sum([n async for n in inputs])

    graph = ((numbers | ad.distribute()) * 3).via("gzip") >> total * 2
    assert "6 x gzip" in graph.explain()
    assert sum((await ad.run_graph(graph)).records) == sum(range(10_000))
    with pytest.raises(ad.GraphError, match="'shm', 'gzip'"):
        numbers.via("gz")
    with pytest.raises(ad.GraphError, match="must be a subclass"):
        numbers.via("wrong")


class Stuck(file.FileTransport):
    """Its first reader never gets a second frame, as may happen with a remote store."""

    opened = False

    async def open(self, address, port):
        reader = await super().open(address, port)
        if not self.opened:
            self.opened, reads = True, [asyncio.Event().wait, reader.read]
            reader.read = lambda: reads.pop()()
        return reader


async def test_a_stored_channel_survives_a_read_that_times_out():
    @ad.program
    async def numbers(inputs):
        yield ad.Batch(range(10_000))

    @ad.program
    async def impatient(inputs):
        with suppress(TimeoutError):
            while True:
                yield await asyncio.wait_for(anext(inputs), 0.05)
        async for n in inputs:
            yield n

    assert (await ad.run_graph(numbers.via("stuck") | impatient)).records == list(range(10_000))
