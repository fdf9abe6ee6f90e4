"""Real managers and daemons on loopback, killed, drained and damaged at chosen moments."""

import asyncio
import contextvars
import ctypes
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, suppress

import psutil
import pytest
import uvloop
from support import PATIENCE, PYTHON, ROOT, eventually, run, write_script

import adryad as ad
from adryad.client.remote import reach
from adryad.transports import serving, transport
from adryad.transports.disk_thread import DiskThread
from adryad.transports.downloading import download
from adryad.transports.fetching import Fetcher
from adryad.transports.serving import ChannelServer
from adryad.wire import messages as m
from adryad.wire.addresses import Address
from adryad.wire.connection import bind
from adryad.wire.frames import frame_of
from adryad.wire.security import credentials_from

SCRIPTS = ROOT / "scripts"
MIB = 1 << 20


class Diary:
    """What happened in the workers, and on which daemon; and gates at which they wait for the test."""

    def __init__(self, folder):
        path = folder / "diary"
        path.touch()

        # Closures travel by value, so the workers need not import this module and pytest.
        def note(event, number=0):
            with open(path, "a") as file:
                file.write(json.dumps([event, number, os.environ["DAEMON"]]) + "\n")
            return number

        def wait(gate="gate"):
            while not (folder / gate).exists():
                time.sleep(0.005)

        self.note, self.wait, self._path = note, wait, path

    def open(self, gate="gate"):
        self._path.with_name(gate).touch()

    def entries(self, event):
        lines = self._path.read_text().split("\n")[:-1]
        return [(number, daemon) for each, number, daemon in map(json.loads, lines) if each == event]

    def daemons(self, event):
        return {daemon for _, daemon in self.entries(event)}


class Rig:
    """A cluster, and this process as its client."""

    def __init__(self, cluster, stack):
        self.cluster, self.diary = cluster, Diary(cluster.folder)
        self._stack, self._stats = stack, cluster.folder / "stats.json"
        self._threads = stack.enter_context(ThreadPoolExecutor())
        cluster.start_manager()

    def join(self, names):
        for name in names:
            self.cluster.start_daemon(name, DAEMON=name)
        self.cluster.wait_until_joined(*names)
        eventually(lambda: set(names) <= set(self.states()))

    def connect(self):
        self._stack.enter_context(ad.connect(self.cluster.address, stats=self._stats))

    def begin(self, action):
        """Returns the function that waits for its result."""
        future = self._threads.submit(contextvars.copy_context().run, action)
        return lambda: future.result(PATIENCE)

    def status(self):
        async def ask():
            connection, *_ = await reach(Address.parse(self.cluster.address, "the manager"), PATIENCE)
            answers = asyncio.Queue()
            connection.receive = answers.put_nowait
            connection.send(m.AskStatus())
            answer = await answers.get()
            await connection.close()
            return answer

        return uvloop.run(ask())

    def states(self):
        return {each.offer.rack: each.state for each in self.status().daemons}

    def stats(self):
        return json.loads(self._stats.read_text())

    def repeated_attempts(self):
        """Backups are left out, as a busy machine may call for one at any time."""
        return sum(job["attempts"] - job["backups"] - job["vertices"] for job in self.stats())

    def begin_shuffle(self):
        """Returns once all of NUMBERS are made, and each daemon has a reader of them waiting at the gate."""
        note, wait = self.diary.note, self.diary.wait

        def read(number):
            note("read", number)
            wait()
            return number

        made = ad.range(len(NUMBERS), partitions=6).map(lambda number: note("made", number))
        result = self.begin(made.hash_partition(None, 6).map(read).collect)
        eventually(lambda: self.diary.daemons("read") == set(self.states()))
        return lambda: sorted(result())


NUMBERS = list(range(60))


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Call it with a letter for each daemon."""
    monkeypatch.syspath_prepend(SCRIPTS)
    from faults.cluster import Cluster

    def start(daemons, *, patience=10):
        cluster = stack.enter_context(Cluster(tmp_path, patience=patience))
        monkeypatch.setenv("ADRYAD_TOKEN", cluster.variables["ADRYAD_TOKEN"])
        rig = Rig(cluster, stack)
        rig.join(daemons)
        rig.connect()
        return rig

    with ExitStack() as stack:
        yield start
    for log in tmp_path.glob("*.log"):
        assert "Traceback" not in log.read_text()


def test_chaos_on_loopback_gives_exact_answers(tmp_path):
    variables = {"TMPDIR": str(tmp_path)}
    said = run(
        tmp_path, *PYTHON, SCRIPTS / "chaos", "--loopback", "--runs=1", "--seed=15", env=variables
    ).stdout
    assert "exact answers: 1\n" in said
    assert "daemon killed: 1\n" in said
    assert not list(tmp_path.iterdir())


def test_a_killed_daemon_costs_only_its_own_work_and_scratch_ends_empty(start):
    rig = start("ab")
    result = rig.begin_shuffle()
    before = rig.diary.entries("made")
    rig.cluster.kill("a")
    rig.diary.open()
    assert result() == NUMBERS
    again = {number for number, _ in rig.diary.entries("made")[len(before) :]}
    assert again <= {number for number, daemon in before if daemon == "a"}
    assert again >= set(NUMBERS) - {number for number, daemon in before if daemon == "b"}
    eventually(lambda: not rig.cluster.channel_files())


def test_a_manager_with_state_goes_on_without_redoing_finished_vertices(start):
    rig = start("ab")
    result = rig.begin_shuffle()
    before = rig.diary.entries("made")
    rig.cluster.kill("manager")
    rig.diary.open()
    rig.cluster.start_manager()
    assert result() == NUMBERS
    assert rig.diary.entries("made") == before
    assert "recovered 1 job" in rig.cluster.log("manager")
    eventually(lambda: not rig.cluster.channel_files())


def test_a_manager_without_state_is_given_the_job_again(start):
    rig = start("a")
    result = rig.begin_shuffle()
    rig.cluster.kill("manager")
    rig.cluster.start_manager(state=False)
    rig.diary.open()
    assert result() == NUMBERS
    assert "recovered" not in rig.cluster.log("manager")
    eventually(lambda: not rig.cluster.channel_files())


@pytest.mark.parametrize("manager_restarts", [False, True])
def test_a_drain_repeats_no_vertex_and_hands_over_persisted_records(start, manager_restarts):
    rig = start("ab")
    note = rig.diary.note
    kept = ad.range(8, partitions=4).map(lambda number: note("kept", number)).persist()
    assert kept.sum() == 28
    result = rig.begin_shuffle()
    before = [rig.diary.entries(event) for event in ("kept", "made")]
    assert "a" in rig.diary.daemons("kept")
    rig.cluster.processes["a"].terminate()
    eventually(lambda: rig.states()["a"] == "draining")
    if manager_restarts:
        rig.cluster.kill("manager")
        rig.cluster.start_manager()
        eventually(lambda: rig.states() == {"a": "draining", "b": "ready"})
    rig.diary.open()
    assert result() == NUMBERS
    assert rig.cluster.processes["a"].wait(PATIENCE) == 0
    assert kept.collect() == list(range(8))
    assert [rig.diary.entries(event) for event in ("kept", "made")] == before
    assert manager_restarts or rig.repeated_attempts() == 0


def test_a_daemon_whose_scratch_folder_is_deleted_makes_it_again(start):
    rig = start("a")
    result = rig.begin_shuffle()
    shutil.rmtree(rig.cluster.scratch("a"))
    rig.diary.open()
    assert result() == NUMBERS


def test_persisted_records_and_a_loop_survive_a_killed_daemon(start):
    rig = start("ab")
    note, rounds = rig.diary.note, []
    kept = ad.range(12, partitions=4).map(lambda number: note("kept", number)).persist()
    assert kept.count() == 12
    assert "a" in rig.diary.daemons("kept")

    def step(numbers):
        rounds.append(numbers)
        if len(rounds) == 4:
            rig.cluster.kill("a")
        return numbers.map(lambda number: number + 1).hash_partition(None, 4)

    assert sorted(ad.iterate(kept, step, rounds=6).collect()) == list(range(6, 18))
    assert kept.collect() == list(range(12))


def test_a_vertex_that_fails_on_one_daemon_runs_elsewhere_and_that_one_is_set_aside(start):
    rig = start("ab")
    note, wait = rig.diary.note, rig.diary.wait

    def picky(number):
        if os.environ["DAEMON"] == "a":
            note("failed", number)
            raise OSError("not here")
        wait()
        return number

    result = rig.begin(ad.range(8, partitions=8).map(picky).collect)
    eventually(lambda: len(set(rig.diary.entries("failed"))) >= 4)
    rig.diary.open()
    assert result() == list(range(8))
    assert rig.states() == {"a": "set aside", "b": "ready"}


def test_the_backup_of_a_straggler_wins(start):
    rig = start("ab")
    wait = rig.diary.wait

    def stuck_on_a(number):
        if os.environ["DAEMON"] == "a":
            wait("never")
        return number

    assert rig.begin(ad.range(4, partitions=4).map(stuck_on_a).collect)() == list(range(4))
    assert rig.stats()[-1]["backups"] >= 1
    eventually(lambda: not any(each.running for each in rig.status().daemons))


def test_holding_the_gil_in_a_worker_and_in_the_script_loses_nothing(start):
    rig = start("a", patience=0.5)
    note = rig.diary.note

    def hold_gil():
        ctypes.PyDLL(None).sleep(2)

    result = rig.begin(ad.range(1).map(lambda number: (note("held"), hold_gil(), number)[2]).collect)
    eventually(lambda: rig.diary.entries("held"))
    hold_gil()
    assert result() == [0]
    assert len(rig.diary.entries("held")) == 1
    assert rig.cluster.log("a").count("joined the manager") == 1


def test_a_gang_across_daemons_restarts_together(start):
    rig = start("abc")
    note, wait = rig.diary.note, rig.diary.wait

    @ad.program
    async def writer(inputs):
        yield note("wrote", 1)
        await asyncio.to_thread(wait)
        yield 2

    @ad.program
    async def reader(inputs):
        async for number in inputs:
            yield note("read", number)

    async def whole():
        return (await ad.run_graph(writer.via("tcp") | reader)).records

    result = rig.begin(lambda: asyncio.run(whole()))
    (reading,) = eventually(lambda: rig.diary.daemons("read"))
    assert rig.diary.daemons("wrote") != {reading}
    rig.cluster.kill(reading)
    eventually(lambda: len(rig.diary.entries("read")) == 2)
    rig.diary.open()
    assert result() == [1, 2]
    assert len(rig.diary.entries("wrote")) == 2


def test_iteration_survives_a_lost_output_unless_it_comes_out_different(start):
    rig = start("a")

    def begun_and_lost(blob):
        # Far more than the buffers between the daemon and this process can hold.
        blobs = iter(ad.range(40, partitions=1).map(lambda number: (number, blob(MIB))))
        assert next(blobs)[0] == 0
        for path in rig.cluster.channel_files():
            path.unlink(missing_ok=True)
        return (number for number, _ in blobs)

    note = rig.diary.note
    same = begun_and_lost(lambda size: (note("made"), b"x" * size)[1])
    assert list(same) == list(range(1, 40))
    assert len(rig.diary.entries("made")) == 80
    with pytest.raises(ad.JobFailed, match="came out different"):
        list(begun_and_lost(os.urandom))


def test_iteration_follows_an_output_to_its_copy(start):
    rig = start("a")
    numbers = iter(ad.range(2, partitions=2).map(lambda number: number))
    assert next(numbers) == 0
    eventually(lambda: [job.state for job in rig.status().jobs] == ["finished"])
    rig.join("b")
    rig.cluster.processes["a"].terminate()
    eventually(
        lambda: sum(path.read_bytes().startswith(b"adryad") for path in rig.cluster.channel_files("b")) == 2
    )
    rig.cluster.kill("a")
    assert rig.begin(lambda: list(numbers))() == [1]


def test_a_daemon_that_the_script_cannot_reach_is_given_up_for_all_outputs_at_once(start, monkeypatch):
    rig = start("ab")
    (hidden,) = [each.offer.place for each in rig.status().daemons if each.offer.rack == "a"]
    note, wait, connect, waits = rig.diary.note, rig.diary.wait, Fetcher._connect, []

    async def behind_a_firewall(fetcher, place):
        if place != hidden:
            return await connect(fetcher, place)
        waits.append(place)
        await asyncio.to_thread(wait, "timed out")
        raise TimeoutError

    def mostly_on_a(number):
        if os.environ["DAEMON"] == "b":
            wait()
        return note("made", number)

    monkeypatch.setattr(Fetcher, "_connect", behind_a_firewall)
    result = rig.begin(ad.range(8, partitions=8).map(mostly_on_a).collect)
    eventually(lambda: len(rig.diary.entries("made")) >= 7)
    rig.diary.open()
    eventually(lambda: waits and [job.state for job in rig.status().jobs] == ["finished"])
    rig.diary.open("timed out")
    assert result() == list(range(8))
    assert len(waits) <= 2  # The first output may be made there again before the last is reported.


def test_the_job_and_files_of_a_killed_client_go(start, tmp_path):
    rig = start("a")
    script = """
        import time
        numbers = ad.range(8, partitions=2).hash_partition(None, 2)
        numbers.map(lambda n: (open("reading", "w"), time.sleep(600))).collect()
    """
    rig.cluster.submit(write_script(tmp_path, script))
    eventually((tmp_path / "reading").exists)
    assert rig.cluster.channel_files()
    rig.cluster.kill("client")
    eventually(lambda: not (rig.status().jobs or rig.status().daemons[0].running))
    eventually(lambda: not rig.cluster.channel_files())


def test_a_script_does_not_hang_up_on_a_silent_manager(start):
    """If it did, and was then slow to return, the manager would drop its persisted records."""
    rig = start("a", patience=0.5)
    kept = ad.range(3).persist()
    assert kept.count() == 3

    def own_sockets():
        return {each.laddr for each in psutil.Process().net_connections() if each.raddr[1:] == (port,)}

    port = Address.parse(rig.cluster.address, "the manager").port
    (first,) = own_sockets()
    manager = psutil.Process(rig.cluster.processes["manager"].pid)
    manager.suspend()
    eventually(lambda: own_sockets() - {first})
    assert first in own_sockets()
    manager.resume()
    assert kept.collect() == [0, 1, 2]
    eventually(lambda: first not in own_sockets())


def test_fetching_starts_before_the_last_producer_ends(start):
    rig = start("ab")
    wait = rig.diary.wait

    def blobs(number):
        if number == 5:
            wait()
        return [(key, os.urandom(MIB // 16)) for key in range(16)]

    shuffled = ad.range(6, partitions=6).flat_map(blobs).hash_partition(0, 4)
    result = rig.begin(shuffled.map(lambda pair: len(pair[1])).collect)
    eventually(lambda: rig.cluster.channel_files(pattern="fetched-*"))
    rig.diary.open()
    assert result() == [MIB // 16] * 96
    eventually(lambda: not rig.cluster.channel_files())


class Served:
    """A daemon's port with one channel on it, and another daemon's means of downloading."""

    def __init__(self, folder, host="127.0.0.1"):
        self.path, self.socket = str(folder / "channel"), bind(Address(host, 0))
        self.place, self.copy = Address(*self.socket.getsockname()), str(folder / "copy")
        self.arrived = asyncio.Event()
        self._server, self._disk = ChannelServer(self._find), DiskThread("test")
        self._credentials = credentials_from("a token")
        self._fetcher = Fetcher(m.Trust(self._credentials, "", PATIENCE))

    async def _find(self, request):
        if request.relay_of:
            await self.arrived.wait()
        return [m.Part("file", address) if address != "unknown" else None for address, _ in request.channels]

    async def start(self, batches):
        with closing(await transport("file").create(self.path, 1)) as writer:
            for batch in batches:
                await writer.write((0,), frame_of(batch))
            await writer.finish()
        await self._server.start(self.socket, self._credentials)

    async def download(self, place, addresses, relay_of=0):
        request = m.Fetch([(address, 0) for address in addresses], relay_of=relay_of)
        return await download(self._fetcher, str(place), request, self.copy, self._disk)

    async def downloaded(self, port):
        with closing(await transport("file").open(self.copy, port)) as reader:
            records = []
            while frame := await reader.read():
                records += frame.decode()
            return records

    async def aclose(self):
        self._fetcher.close()
        self._disk.stop()
        await self._server.close()


@pytest.mark.parametrize(("host", "compressed"), [("127.0.0.2", True), ("127.0.0.1", False)])
def test_a_slow_link_gets_compression_and_a_slow_reader_on_the_same_host_does_not(tmp_path, host, compressed):
    async def relay(reader, writer, seconds_per_byte):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(MIB):
                writer.write(data)
                await asyncio.sleep(len(data) * seconds_per_byte)

    async def main():
        async def link(near_reader, near_writer):
            far_reader, far_writer = await asyncio.open_connection(*served.place)
            await asyncio.gather(relay(near_reader, far_writer, 0), relay(far_reader, near_writer, 1 / 30e6))

        async with aclosing(Served(tmp_path, host)) as served:
            await served.start([[f"{n:01000}" for n in range(256)]] * 96)
            async with await asyncio.start_server(link, "127.0.0.1", 0) as slow:
                size, *_ = await served.download(Address(*slow.sockets[0].getsockname()), [served.path])
            return size / os.path.getsize(served.path)

    assert (uvloop.run(main()) < 0.8) == compressed


@pytest.mark.parametrize("relay_of", [0, 1])
def test_a_download_loses_only_the_channels_that_cannot_be_read(tmp_path, monkeypatch, relay_of):
    monkeypatch.setattr(serving, "KEEP_TALKING_SECONDS", 0.001)
    batches = [[bytes([number]) * (MIB // 2)] for number in range(5)]

    async def main():
        async with aclosing(Served(tmp_path)) as served:
            await served.start(batches)
            asyncio.get_running_loop().call_later(0.05, served.arrived.set)
            addresses = [served.path, "unknown", served.path + "-deleted", served.path]
            _, losses, _ = await served.download(served.place, addresses, relay_of)
            assert losses == [m.Loss(address, str(served.place)) for address in addresses[1:3]]
            return [await served.downloaded(port) for port in (0, 3)]

    assert uvloop.run(main()) == [[record for (record,) in batches]] * 2


def test_a_stalled_disk_holds_up_neither_a_daemons_loop_nor_its_other_answers(tmp_path):
    async def main():
        async with aclosing(Served(tmp_path)) as served:
            await served.start([[1, 2, 3]])
            os.mkfifo(stalled := str(tmp_path / "stalled"))  # Opening it blocks until there is a writer.
            slow = asyncio.create_task(served.download(served.place, [stalled]))
            await served.download(served.place, [served.path])
            records = await served.downloaded(0)
            os.remove(served.copy)
            assert not slow.done()
            os.close(await asyncio.to_thread(os.open, stalled, os.O_WRONLY))
            assert (await slow)[1] == [m.Loss(stalled, str(served.place))]
            return records

    assert uvloop.run(main()) == [1, 2, 3]
