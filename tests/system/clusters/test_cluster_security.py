"""Only holders of the token get anything from a cluster, and not even they can bring its manager down."""

import asyncio
import random
import socket
import ssl
import struct
from contextlib import suppress

import msgspec
import psutil
import pytest
from cluster_support import Site
from msgspec import inspect
from support import PATIENCE, sign, wait_for_workers

from adryad.errors import ChannelDamaged, ChannelLost, ProtocolError
from adryad.graph.layout import Layout, Link, Task
from adryad.graph.model import Kept
from adryad.manager.server import Server
from adryad.transports import transport
from adryad.transports.fetching import Fetcher
from adryad.wire import connection, encoding, frames, security
from adryad.wire import messages as m
from adryad.wire.addresses import Address

SEEDS = 80
TOKEN = "the-token-of-these-tests"
CREDENTIALS = security.credentials_from(TOKEN)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), ADRYAD_TOKEN=TOKEN) as site:
        site.start_manager("--state", "state")
        site.daemon = site.start_daemon("a")
        site.place = site.status()["daemons"][0]["place"]
        yield site


@pytest.fixture(params=["manager", "daemon"])
def port(request, site):
    return Address.parse(site.address if request.param == "manager" else site.place, "")


def all_that_comes_back(address, context, data):
    """Returns only if the other end closes."""
    received = b""
    with (
        socket.create_connection(address, PATIENCE) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) if context else plain as line,
    ):
        line.sendall(data)
        while more := line.recv(1 << 16):
            received += more
    return received


def trusting_anyone(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate)
    return context


def test_a_peer_without_the_token_gets_nothing(port, tmp_path):
    request = encoding.encode(m.AskStatus()) + encoding.encode(m.Fetch([("any", 0)]))
    (tmp_path / "other.pem").write_bytes(security.credentials_from("another token"))
    assert all_that_comes_back(port, None, request)[:1] in (b"", b"\x15")  # At most a TLS alert.
    assert all_that_comes_back(port, trusting_anyone(), request) == b""
    assert all_that_comes_back(port, trusting_anyone(tmp_path / "other.pem"), request) == b""


@pytest.mark.parametrize(
    "data", [struct.pack("<Q", encoding.MOST_MESSAGE_BYTES + 1), struct.pack("<Q", 1) + b"\xc1"]
)
def test_an_oversized_or_unreadable_message_ends_its_connection(port, data):
    answer = all_that_comes_back(port, security.tls(CREDENTIALS, serving=False), data)
    assert {type(each) for each in encoding.Parser().feed(answer)} <= {m.Welcome}


async def test_a_silent_peer_is_dropped_at_the_handshakes_time_limit(monkeypatch):
    monkeypatch.setattr(connection, "HANDSHAKE_SECONDS", 0.1)
    server, sock = Server(), connection.bind(Address("127.0.0.1", 0))
    await server.listen(sock, CREDENTIALS, patience=0)
    assert await asyncio.to_thread(all_that_comes_back, sock.getsockname(), None, b"") == b""
    server.close()


async def test_a_fetch_cannot_name_a_file_that_is_not_a_channel(site):
    (scratch,) = (site.daemon.folder / "scratch").glob("adryad-scratch-*/")
    writer = await transport("file").create(f"{scratch}/1-0", 1)
    await writer.write((0,), frames.frame_of(["in the format of a channel"]))
    await writer.finish()
    writer.close()
    fetcher = Fetcher(m.Trust(CREDENTIALS, "127.0.0.1", 0))
    for path in (writer.address, str(site.daemon.folder / "log"), "../log", "", "\0"):
        with pytest.raises(ChannelDamaged):
            await (await fetcher.ask(site.place, m.Fetch([(path, 0)]))).read()
    fetcher.close()


def test_the_token_is_in_no_log_command_line_journal_or_worker(site, tmp_path):
    script = """
        import os
        def look(_):
            return repr(os.environ), open("/proc/self/environ", "rb").read()
        print(ad.range(1).map(look).collect())
    """
    done = site.submit(tmp_path, script)
    assert "DAEMON" in done.stdout
    services = [psutil.Process(each.process.pid) for each in (site.manager, site.daemon)]
    commands = [each.cmdline() for each in (*services, *services[1].children(recursive=True))]
    journal = site.manager.folder / "state/journal"
    seen = done, commands, site.manager.log, site.daemon.log, journal.read_bytes(), site.status()
    assert TOKEN not in repr(seen)
    assert journal.stat().st_mode & 0o777 == 0o600
    assert not site.token_file.exists()


def any_value(chance, kind, numbers):
    def of(inner):
        return any_value(chance, inner, numbers)

    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            return kind.cls(*(of(field.type) for field in kind.fields))
        case inspect.UnionType():
            return of(chance.choice(kind.types))
        case inspect.LiteralType():
            return chance.choice(kind.values)
        case inspect.ListType() | inspect.VarTupleType():
            items = [of(kind.item_type) for _ in range(chance.choice([0, 0, 1, 1, 2]))]
            return items if isinstance(kind, inspect.ListType) else tuple(items)
        case inspect.TupleType():
            return tuple(map(of, kind.item_types))
        case inspect.DictType():
            return {of(kind.key_type): of(kind.value_type)}
    choices = {
        inspect.IntType: [-1, 0, 0, 1, 1, 2, 2**63 - 1, *numbers],
        inspect.FloatType: [-1.0, 0.0, 1e300],
        inspect.BoolType: [False, True],
        inspect.StrType: ["", "a", "b", "file"],
        inspect.BytesType: [b"", b"\x90"],
        inspect.NoneType: [None],
    }
    return chance.choice(choices[type(kind)])


KINDS = {cls: inspect.type_info(cls) for cls in m.Message.__subclasses__()}


def any_message(chance, cls=None, numbers=()):
    return any_value(chance, KINDS[cls or chance.choice(list(KINDS))], numbers)


def damage(chance, data):
    start = chance.randrange(len(data))
    return data[:start] + chance.randbytes(chance.randrange(4)) + data[start + chance.randrange(4) :]


def test_messages_survive_any_cutting_and_damage_is_a_protocol_error():
    chance, refused = random.Random(0), 0
    for _ in range(3000):
        sent = [any_message(chance) for _ in range(2)]
        data, parser = b"".join(map(encoding.encode, sent)), encoding.Parser()
        cut = chance.randrange(len(data))
        assert parser.feed(data[:cut]) + parser.feed(data[cut:]) == sent
        try:
            assert all(isinstance(each, m.Message) for each in parser.feed(damage(chance, data)))
        except ProtocolError:
            refused += 1
    assert refused > 500


def test_a_damaged_frame_is_never_decoded():
    chance = random.Random(0)

    def read(data):
        header = frames.Header.parse(data[: frames.HEADER_BYTES])
        return header.frame(data[frames.HEADER_BYTES :]).decode()

    for _ in range(3000):
        frame = frames.frame_of(records := [chance.randbytes(3) for _ in range(chance.randint(1, 9))])
        whole = b"".join((frame.compress() if chance.random() < 0.5 else frame).sealed())
        assert read(whole) == records
        if (damaged := damage(chance, whole)) != whole:
            with pytest.raises(ChannelLost):
                read(damaged)


def any_submit(chance, number):
    """A plan that is sound, or was until one of its fields changed. It is for a Python that no daemon has."""
    pipe = chance.random() < 0.3
    links = [Link([0, 1], [2], "tcp" if pipe else "file", pipe), Link([2], [])]
    if chance.random() < 0.3:
        links.append(Link([], chance.choice([[], [0]]), kept=(Kept(number - 1, chance.randrange(-1, 2)),)))
    layout = Layout(["step"], [Task(0, b"") for _ in range(3)], links)
    for _ in range(chance.randrange(3)):
        piece = chance.choice([*layout.links, *layout.tasks])
        field = chance.choice(inspect.type_info(type(piece)).fields)
        setattr(piece, field.name, any_value(chance, field.type, ()))
    window = chance.choice([None, None, None, 1, 0, -1, 2**62])
    return m.Submit(number, layout.encode(), b"", window, chance.random() < 0.5, python="0")


async def talk_nonsense(address, place, chance):
    """As a client, and as the only daemon that may run its jobs."""
    (client, _), (daemon, _) = [await connection.dial(address, CREDENTIALS) for _ in range(2)]
    starts, answered, numbers = [], asyncio.Event(), [chance.randrange(1 << 40)]
    daemon.receive = lambda message: isinstance(message, m.Start) and starts.append(message)
    client.receive = lambda message: isinstance(message, m.Capacity) and answered.set()
    joined = m.Joined(m.Offer(str(numbers[0]), "nonsense", 3, 1 << 30))
    if chance.random() < 0.2:
        joined = any_message(chance, m.Joined)
    joined.offer.python, joined.offer.place = "0", place
    daemon.send(joined)
    client.send(m.Hello(str(numbers[0])))
    await answered.wait()
    for _ in range(25):
        if (draw := chance.random()) < 0.25:
            numbers.append(numbers[-1] + 1)
            client.send(any_submit(chance, numbers[-1]))
        elif draw < 0.65 and starts:
            start = starts.pop(chance.randrange(len(starts)))
            parts = [m.Part("file", f"{start.attempt}-{each.bundle}", 1) for each in start.outlets]
            wrong = any_message(chance, chance.choice([m.Finished, m.Failed, m.PipeOpened]))
            report = wrong if chance.random() < 0.2 else m.Finished(0, parts)
            daemon.send(msgspec.structs.replace(report, attempt=start.attempt))
        else:
            cls = chance.choice([None, None, None, m.Consumed, m.Unreadable, m.Release])
            chance.choice([client, daemon]).send(any_message(chance, cls, numbers))
        await asyncio.sleep(0.001)  # Lets answers come in; any interleaving is a fair test.
    for number in numbers:
        client.send(m.Release(number))
    await asyncio.gather(client.close(), daemon.close())


async def test_senseless_messages_harm_neither_the_manager_nor_another_clients_job(site, tmp_path):
    script = """
        import support
        def wait_for_the_test(n):
            support.sign(".")
            support.wait_for_workers(".", 2)
            return n
        print(ad.range(100, partitions=4).map(wait_for_the_test).count_by(lambda n: n % 2).sort().collect())
    """
    with site.submitting(tmp_path, script) as bystander:
        wait_for_workers(tmp_path)
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            manager, place = Address.parse(site.address, ""), str(Address(*deaf.getsockname()))
            for seed in range(SEEDS):
                await asyncio.wait_for(talk_nonsense(manager, place, random.Random(seed)), PATIENCE)
        sign(tmp_path)
        assert bystander.communicate(timeout=PATIENCE)[0] == "[(0, 50), (1, 50)]\n"
    assert "made no sense" in site.manager.log
    assert "Traceback" not in site.manager.log + site.daemon.log
