"""The manager's core as a pure machine: messages in, messages out."""

from collections import Counter

import pytest

from adryad.graph.layout import Layout, Link, Task
from adryad.graph.model import Placing
from adryad.manager import fitness
from adryad.manager.core import RETURN_SECONDS, Left, Manager, Tick
from adryad.manager.scheduling import health, placement
from adryad.wire import encoding
from adryad.wire import messages as m

CLIENT, OTHER_CLIENT = 100, 101
A, B, C = 1, 2, 3


def shuffle(writers, readers):
    sources, targets = list(range(writers)), list(range(writers, writers + readers))
    tasks = [Task(int(n in targets), b"") for n in sources + targets]
    links = [Link(sources, targets, kind="shuffle"), *(Link([n], []) for n in targets)]
    return Layout(["write", "read"], tasks, links).encode()


def stage(count, placing=None):
    return Layout(["map"], [Task(0, b"", placing)] * count, [Link([n], []) for n in range(count)]).encode()


def pipeline(length):
    links = [*(Link([n], [n + 1], "tcp", True) for n in range(length - 1)), Link([length - 1], [])]
    return Layout([f"step {n}" for n in range(length)], [Task(n, b"") for n in range(length)], links).encode()


class World:
    """Plays the clients and the daemons, and keeps the daemons' files."""

    def __init__(self, *workers):
        self.manager, self.now = Manager(), 1.0
        self.running, self.daemon_of, self.files, self.outbox = {}, {}, set(), []
        for client in (CLIENT, OTHER_CLIENT):
            self.send(client, m.Hello(str(client)))
        for daemon, count in enumerate(workers, A):
            self.join(daemon, count)

    def join(self, daemon, workers=1, host=None, rack=None, python="3.14"):
        name = f"daemon {daemon}"
        offer = m.Offer(name, host or name, workers, 0, name, rack or name, f"disk {daemon}", python)
        return self.send(daemon, m.Joined(offer))

    def send(self, sender, event):
        outbox = self.manager.handle(sender, event, self.now)
        self.outbox += outbox
        for peer, reply in outbox:
            if isinstance(reply, m.Start):
                self.running[reply.attempt], self.daemon_of[reply.attempt] = reply, peer
            elif isinstance(reply, m.Discard):
                self.files -= set(reply.addresses)
        return [reply for _, reply in outbox]

    def submit(self, layout, job=7, client=CLIENT, **options):
        return self.send(client, m.Submit(job, layout, b"opaque", **options))

    def wait(self, seconds):
        self.now += seconds
        return self.send(0, Tick())

    def finish(self, attempt, size=10, reached=None, **details):
        outlets = self.running.pop(attempt).outlets
        parts = [m.Part(each.transport, f"{attempt}-{each.bundle}", 1, size, **details) for each in outlets]
        self.files |= {part.address for part in parts}
        return self.send(self.daemon_of[attempt], m.Finished(attempt, parts, 1.0, reached=reached))

    def fail(self, attempt, kind="raised"):
        del self.running[attempt]
        return self.send(self.daemon_of[attempt], m.Failed(attempt, m.Failure(kind)))

    def finish_all(self, broken=None):
        while self.running:
            attempt = min(self.running)
            (self.fail if self.daemon_of[attempt] == broken else self.finish)(attempt)

    def sent(self, kind, to=None):
        return [message for peer, message in self.outbox if isinstance(message, kind) and to in (peer, None)]

    def busy(self):
        return sorted([self.daemon_of[attempt] for attempt in self.running])

    def states(self):
        return [daemon.state for daemon in self.send(0, m.AskStatus())[0].daemons]


def test_readers_name_the_winning_attempts_in_order():
    world = World(2)
    world.submit(shuffle(2, 1))
    world.fail(1)
    assert world.finish(2) == []
    (reader,) = world.finish(3)
    assert [part.address for part in m.parts_in(reader.inlets[0].listing)] == ["3-0", "2-0"]
    world.finish_all()
    (ended,) = world.sent(m.Ended)
    assert (ended.failure, ended.stats.attempts, ended.stats.shuffled_records) == (None, 4, 2)
    assert world.sent(m.Load) == [m.Load(7, b"opaque")]
    assert world.files == {world.sent(m.Produced)[0].parts[0].address}


@pytest.mark.parametrize(
    ("kinds", "tries"), [("raised died raised", 3), ("hopeless", 1), ("stopped died stopped died died", 3)]
)
def test_what_counts_against_a_vertex(kinds, tries):
    world = World(2)
    world.submit(shuffle(2, 1))
    for kind in kinds.split():
        assert not world.sent(m.Ended)
        world.fail(max(world.running), kind)
    (ended,) = world.sent(m.Ended)
    assert (ended.failure.step, ended.tries) == ("write", tries)
    assert world.sent(m.Stop) == [m.Stop(1)]


def test_a_stale_event_changes_nothing():
    world = World(2)
    world.submit(shuffle(2, 1))
    world.fail(1)
    world.finish(2)
    for attempt in (1, 2, 99):
        died = m.Failed(attempt, m.Failure("died"))
        for event in (m.Finished(attempt, []), died, m.PipeOpened(attempt, 0, 0, "x")):
            assert world.send(A, event) == []
    assert world.send(CLIENT, m.Release(99)) == world.send(CLIENT, m.Consumed(99, 0, 0)) == []
    world.finish_all()
    assert world.sent(m.Ended)[0].stats.attempts == 4


def test_a_late_success_of_a_cancelled_job_is_only_discarded():
    world = World(2)
    world.submit(shuffle(1, 1))
    assert world.send(CLIENT, m.Release(7)) == [m.Stop(1), m.Release(7)]
    assert world.finish(1) == [m.Discard(["1-0"])]


def test_a_window_holds_outputs_back_until_the_client_reads():
    world = World(2)
    world.submit(shuffle(1, 4), window=2)
    for output, made in enumerate([2, 3, 4, 4]):
        world.finish_all()
        produced = world.sent(m.Produced)
        assert len(produced) == made
        world.send(CLIENT, m.Consumed(7, output, produced[output].digest))
    assert not world.files


def test_a_client_that_could_not_read_an_output_is_told_again_that_the_job_has_ended():
    world = World(1)
    world.submit(stage(1))
    world.finish_all()
    lost = m.Failure("lost", losses=[m.Loss("1-0", "a daemon that has drained", True)])
    assert [type(each) for each in world.send(CLIENT, m.Unreadable(7, 0, lost))] == [m.Produced, m.Ended]


def test_a_job_that_reads_released_outputs_fails_alone():
    layout = Layout(["read"], [Task(0, b"")], [Link([], [0], kept=((99, 0),)), Link([0], [])])
    (ended,) = World(2).submit(layout.encode())
    assert ended.failure.kind == "hopeless"


def test_messages_survive_any_chunking():
    world = World(2, 1)
    world.submit(shuffle(3, 3))
    world.finish_all(broken=B)
    outbox = world.sent(m.Message)
    data, parser = b"".join(map(encoding.encode, outbox)), encoding.Parser()
    assert [
        each for start in range(0, len(data), 7) for each in parser.feed(data[start : start + 7])
    ] == outbox


def test_a_chain_of_broken_pipes_is_blamed_on_its_head():
    world = World(3)
    world.submit(pipeline(3))
    for attempt, kind in [(2, "lost"), (3, "lost"), (1, "hopeless")]:
        world.fail(attempt, kind)
    assert [ended.failure.step for ended in world.sent(m.Ended)] == ["step 0"]


def test_a_gang_that_fits_only_with_a_broken_daemon_uses_files():
    world = World(1, 1)
    world.submit(pipeline(2))
    world.finish_all(broken=B)
    assert [ended.failure for ended in world.sent(m.Ended)] == [None]
    assert "use files instead" in world.sent(m.Notice)[0].text


def test_a_new_job_gets_the_next_free_worker():
    world = World(2)
    world.submit(stage(20))
    world.submit(stage(1), job=8)
    assert world.finish(1)[-1].job == 8


def test_clients_share_the_workers_evenly_however_many_jobs_each_has():
    world = World(6)
    for job in (1, 2, 3):
        world.submit(stage(20), job)
    world.submit(stage(20), 4, OTHER_CLIENT)
    for _ in range(12):
        world.finish(min(world.running))
    assert Counter(start.job for start in world.running.values()) == {1: 1, 2: 1, 3: 1, 4: 3}


def test_vertices_wait_a_little_for_their_disk_then_take_its_host_its_rack_and_any():
    world = World()
    for daemon, host, rack in [
        (4, "far", "far"),
        (C, "next", "rack"),
        (B, "host", "rack"),
        (A, "host", "rack"),
    ]:
        world.join(daemon, 1, host, rack)
    world.submit(stage(4, Placing(10**12, (f"disk {A}",))))
    for expected in ([A], [A, B], [A, B, C], [A, B, C, 4]):
        assert world.busy() == expected
        world.wait(placement.LONGEST_WAIT / 3 + 0.01)


def test_a_small_input_is_not_waited_for():
    world = World(1, 1)
    world.submit(stage(2, Placing(1000, (f"disk {B}",))))
    assert list(world.daemon_of.values()) == [B, A]


def test_a_reader_runs_where_most_of_its_input_is():
    world = World(1, 1, 1)
    world.submit(shuffle(3, 1))
    for attempt, size in [(1, 10), (2, 10**6), (3, 10)]:
        world.finish(attempt, size)
    assert world.busy() == [world.daemon_of[2]]


def with_a_straggler(placing=None):
    world = World(1, 1)
    world.submit(stage(2, placing))
    world.wait(1)
    world.finish(1)
    return world


def test_a_straggler_gets_one_backup_elsewhere_and_its_daemon_counts_as_slow():
    world = with_a_straggler()
    assert world.wait(0.2) == []
    (backup,) = world.wait(5)
    assert (backup.vertex, world.busy(), world.wait(1)) == (1, [A, B], [])
    assert m.Stop(2) in world.finish(backup.attempt)
    assert world.sent(m.Ended)[0].stats.backups == 1
    world.fail(2, "stopped")
    assert world.states() == ["ready", "slow"]
    for job in (8, 9):
        world.submit(stage(1), job)
        assert world.busy() == [A]
        world.finish_all()


def test_the_first_attempt_may_still_beat_its_backup():
    world = with_a_straggler()
    (backup,) = world.wait(5)
    assert m.Stop(backup.attempt) in world.finish(2)
    assert world.finish(backup.attempt) == [m.Discard([f"{backup.attempt}-1"])]
    assert world.states() == ["ready", "ready"]


def test_a_vertex_that_must_run_once_gets_no_backup():
    assert with_a_straggler(Placing(once=True)).wait(100) == []


def test_a_daemon_that_keeps_failing_is_set_aside_for_a_while():
    world = World(1, 1)
    world.submit(stage(10))
    world.finish_all(broken=B)
    assert world.sent(m.Ended)[0].failure is None
    assert world.states() == ["ready", "set aside"]
    world.submit(stage(2), job=8)
    assert world.busy() == [A]
    world.wait(health.FIRST_SECONDS_ASIDE)
    assert world.busy() == [A, B]


def test_code_that_fails_everywhere_counts_against_no_daemon():
    world = World(1, 1)
    for job in range(1, 6):
        world.submit(stage(1), job)
        while world.running:
            world.fail(min(world.running))
    assert [ended.tries for ended in world.sent(m.Ended)] == [3] * 5
    assert world.states() == ["ready", "ready"]


def test_a_daemon_that_lacks_a_package_is_left_out():
    world, package = World(1, 1), m.Package("numpy", "2.0")
    assert world.submit(stage(2), python="3.14", packages=[package]) == [m.Check(7, [package])] * 2
    world.send(A, m.Checked(7, [(package, None)]))
    world.send(B, m.Checked(7, [(package, "1.9")]))
    world.wait(0.1)
    world.finish_all()
    assert set(world.daemon_of.values()) == {B}
    differs, lacks = [notice.text for notice in world.sent(m.Notice)]
    assert "has numpy 1.9, and the script has 2.0" in differs
    assert "(daemon 1) lacks numpy 2.0" in lacks


def test_a_job_that_no_daemon_can_run_fails_before_any_work():
    (ended,) = World(1).submit(stage(1), python="3.15")
    assert "(daemon 1) has Python 3.14, and the script has 3.15" in ended.failure.summary


def test_a_running_job_waits_a_while_for_its_only_fit_daemon_to_return():
    world = World(1)
    world.join(B, python="3.15")
    world.submit(stage(1), python="3.14")
    world.send(A, Left())
    world.wait(1)
    assert not world.sent(m.Ended)
    world.wait(fitness.STRANDED_SECONDS + 1)
    assert "has Python 3.15" in world.sent(m.Ended)[0].failure.summary


def test_a_job_with_no_daemon_says_so_once_and_starts_when_one_joins():
    world = World()
    world.submit(stage(1))
    (notice,) = world.wait(1) + world.wait(1)
    assert "waiting for a daemon" in notice.text
    world.join(A)
    assert world.busy() == [A]


def test_readers_daemons_fetch_before_the_shuffle_is_whole():
    world = World(1, 1)
    world.submit(shuffle(4, 2))
    for attempt in (1, 2):
        world.finish(attempt, size=10**9)
    world.wait(0.05)
    promised = {}
    for daemon in (A, B):
        (prefetch,) = world.sent(m.Prefetch, daemon)
        assert [part.address for part in m.parts_in(prefetch.listing)] == ["1-0", "2-0"]
        promised |= dict.fromkeys(prefetch.ports, daemon)
    for attempt in (4, 3):
        world.finish(attempt)
    assert {each.inlets[0].port: world.daemon_of[each.attempt] for each in world.running.values()} == promised


def test_a_draining_daemon_stays_for_a_reader_that_was_sent_to_it():
    world = World(1, 1)
    world.submit(shuffle(2, 1))
    for attempt, size in [(1, 10), (2, 10**6)]:
        world.finish(attempt, size)
    assert (world.daemon_of[1], world.busy()) == (A, [B])
    world.send(A, m.Drain())
    (copy,) = world.wait(0.1)
    world.send(B, m.Copied(copy.part.address, True))
    assert world.wait(0.1) + world.wait(0.1) == []
    world.finish_all()
    assert world.wait(0.1) == [m.Dismissed()]


@pytest.mark.parametrize("patience", [1, 60])
def test_a_new_manager_waits_for_its_daemons_as_long_as_they_may_take_to_miss_the_old(patience):
    world = World(1)
    world.submit(stage(1))
    world.manager = Manager(1, world.manager.take_entries(), world.now, patience)
    world.running.clear()
    world.join(B)
    world.wait(patience + RETURN_SECONDS - 0.1)
    assert world.busy() == []
    world.wait(0.2)
    assert world.busy() == [B]


def test_a_shuffles_listing_is_sent_once_to_each_daemon():
    world = World(2, 2)
    world.submit(shuffle(3, 12))
    world.finish_all()
    for daemon in (A, B):
        first, *later = [inlet.listing for start in world.sent(m.Start, daemon) for inlet in start.inlets]
        assert len(m.parts_in(first)) == 3
        assert set(later) == {b""}
