"""The manager's core as a pure machine: messages in, messages out."""

import random

import pytest

from adryad.graph.layout import Layout, Link, Task
from adryad.manager.core import Manager
from adryad.wire import messages
from adryad.wire.messages import (
    Consumed,
    Discard,
    Ended,
    Failed,
    Failure,
    Finished,
    Joined,
    Load,
    Part,
    PipeOpened,
    Produced,
    Release,
    Start,
    Stop,
    Submit,
)

CLIENT, DAEMON = 0, 1


def shuffle(writers, readers, enough=None):
    sources, targets = list(range(writers)), list(range(writers, writers + readers))
    tasks = [Task(int(n in targets), bytes([n])) for n in sources + targets]
    links = [Link(sources, targets, kind="shuffle", enough=enough), *(Link([n], []) for n in targets)]
    return Layout(["write", "read"], tasks, links).encode()


class World:
    """Plays the client and one daemon, and keeps the daemon's files."""

    def __init__(self, workers=2):
        self.manager = Manager()
        self.running, self.files, self.loaded, self.mail = {}, set(), set(), []
        self.send(DAEMON, Joined("host", workers))

    def send(self, sender, message):
        replies = [reply for _, reply in self.manager.handle(sender, message)]
        self.mail += replies
        for reply in replies:
            match reply:
                case Load():
                    self.loaded.add(reply.job)
                case Release():
                    self.loaded.remove(reply.job)
                case Start():
                    assert reply.job in self.loaded
                    assert {part.address for inlet in reply.inlets for part in inlet.parts} <= self.files
                    self.running[reply.attempt] = reply
                case Discard():
                    for part in reply.parts:
                        self.files.remove(part.address)
        return replies

    def finish(self, attempt, seconds=1.0):
        outlets = self.running.pop(attempt).outlets
        parts = [Part("file", f"{attempt}-{outlet.bundle}", 1, 10) for outlet in outlets]
        self.files |= {part.address for part in parts}
        return self.send(DAEMON, Finished(attempt, parts, seconds))

    def fail(self, attempt, kind="raised"):
        del self.running[attempt]
        return self.send(DAEMON, Failed(attempt, Failure(kind)))

    def finish_all(self):
        while self.running:
            self.finish(min(self.running))

    def sent(self, kind):
        return [message for message in self.mail if isinstance(message, kind)]


def test_readers_name_the_winning_attempts_in_order():
    world = World()
    world.send(CLIENT, Submit(7, shuffle(2, 1), b"opaque"))
    world.fail(1)
    assert world.finish(2) == []
    (reader,) = world.finish(3)
    assert [part.address for part in reader.inlets[0].parts] == ["3-0", "2-0"]
    world.finish_all()
    (ended,) = world.sent(Ended)
    assert (ended.failure, ended.stats.attempts, ended.stats.shuffled_records) == (None, 4, 2)
    assert world.sent(Load) == [Load(7, b"opaque")]
    assert world.files == {world.sent(Produced)[0].part.address}


@pytest.mark.parametrize(
    ("kinds", "tries"), [("raised died raised", 3), ("hopeless", 1), ("stopped died stopped died died", 3)]
)
def test_what_counts_against_a_vertex(kinds, tries):
    world = World()
    world.send(CLIENT, Submit(7, shuffle(2, 1), b""))
    for kind in kinds.split():
        assert not world.sent(Ended)
        world.fail(max(world.running), kind)
    (ended,) = world.sent(Ended)
    assert (ended.failure.step, ended.tries) == ("write", tries)
    assert world.sent(Stop) == [Stop(1)]


def test_stale_news_changes_nothing():
    world = World()
    world.send(CLIENT, Submit(7, shuffle(2, 1), b""))
    world.fail(1)
    world.finish(2)
    for attempt in (1, 2, 99):
        for news in (Finished(attempt, []), Failed(attempt, Failure("died")), PipeOpened(attempt, 0, 0, "x")):
            assert world.send(DAEMON, news) == []
    assert world.send(CLIENT, Release(99)) == world.send(CLIENT, Consumed(99, 0)) == []
    world.finish_all()
    assert world.sent(Ended)[0].stats.attempts == 4


def test_a_late_success_of_a_cancelled_job_is_only_discarded():
    world = World()
    world.send(CLIENT, Submit(7, shuffle(1, 1), b""))
    assert world.send(CLIENT, Release(7)) == [Stop(1), Release(7)]
    assert [type(reply) for reply in world.finish(1)] == [Discard]


def test_a_window_holds_outputs_back_until_the_client_reads():
    world = World()
    world.send(CLIENT, Submit(7, shuffle(1, 4), b"", window=2))
    for output, made in enumerate([2, 3, 4, 4]):
        world.finish_all()
        assert len(world.sent(Produced)) == made
        world.send(CLIENT, Consumed(7, output))
    assert not world.files


def test_a_new_job_gets_the_next_free_worker():
    world = World()
    world.send(CLIENT, Submit(7, shuffle(20, 1), b""))
    world.send(CLIENT, Submit(8, shuffle(1, 1), b""))
    assert world.finish(1)[-1].job == 8


def test_a_job_that_reads_released_outputs_fails_alone():
    world = World()
    layout = Layout(["read"], [Task(0, b"")], [Link([], [0], kept=((99, 0),)), Link([0], [])])
    (ended,) = world.send(CLIENT, Submit(7, layout.encode(), b""))
    assert ended.failure.kind == "hopeless"


def play(seed):
    chance = random.Random(seed)
    world = World(chance.randint(1, 3))
    for job in range(3):
        layout = shuffle(chance.randint(1, 20), chance.randint(1, 4), chance.choice([None, None, 2]))
        world.send(CLIENT, Submit(job, layout, b""))
    cancelled = set()
    while world.running:
        attempt, luck = chance.choice(list(world.running)), chance.random()
        if luck < 0.02:
            cancelled.add(job := chance.randrange(3))
            world.send(CLIENT, Release(job))
        elif luck < 0.25:
            world.fail(attempt, chance.choice(["raised", "died", "stopped"]))
        else:
            world.finish(attempt, chance.choice([0.0, 1.0]))
    ended = [message.job for message in world.sent(Ended)]
    assert len(ended) == len(set(ended))
    assert cancelled.union(ended) == {0, 1, 2}
    for job in range(3):
        world.send(CLIENT, Release(job))
    return world


def test_any_order_of_events_ends_every_job_and_leaves_nothing():
    for seed in range(300):
        world = play(seed)
        manager = world.manager
        assert not (world.files or world.loaded or manager.jobs or manager.attempts), seed
        assert manager.machines[0].busy == 0


def test_the_same_events_give_the_same_messages_which_survive_any_chunking():
    mail = play(1).mail
    assert play(1).mail == mail
    data, parser = b"".join(map(messages.encode, mail)), messages.Parser()
    assert [each for start in range(0, len(data), 7) for each in parser.feed(data[start : start + 7])] == mail


def test_a_chain_of_broken_pipes_is_blamed_on_its_head():
    world = World(workers=3)
    links = [Link([0], [1], "tcp", True), Link([1], [2], "tcp", True), Link([2], [])]
    layout = Layout(["head", "middle", "tail"], [Task(stage, b"") for stage in range(3)], links)
    world.manager.handle(CLIENT, Submit(7, layout.encode(), b""))
    for attempt, kind in [(2, "lost"), (3, "lost"), (1, "hopeless")]:
        mail = world.manager.handle(DAEMON, Failed(attempt, Failure(kind)))
    assert [reply.failure.step for _, reply in mail if isinstance(reply, Ended)] == ["head"]
