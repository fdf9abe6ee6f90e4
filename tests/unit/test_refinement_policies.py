"""Each run-time rewrite on the manager's core alone, and the papers' jobs at a small scale."""

from array import array

import pytest
from support import ROOT
from test_manager import CLIENT, A, B, C, World, stage

from adryad.graph.layout import Division, Layout, Link, Task
from adryad.graph.model import Kept, Placing
from adryad.manager import validation
from adryad.manager.core import Left, Manager
from adryad.manager.model.entries import Divided
from adryad.manager.refinement import spreading, trees
from adryad.wire import messages as m

HALF = m.WHOLE_ITEM // 2
MERGE = 2  # The stage.


def gathered(writers, division=None, **options):
    tasks = [*[Task(0, b"")] * writers, Task(1, b"", division=division)]
    links = [Link(list(range(writers)), [writers], kind="shuffle", **options), Link([writers], [])]
    return Layout(["write", "read", "merge"], tasks, links).encode()


def splits(count):
    tasks = [Task(0, b"", division=Division(by_item=True))] * count
    return Layout(["read"], tasks, [Link([n], []) for n in range(count)]).encode()


def loads(*weights):
    return array("Q", weights).tobytes()


def sources(start):
    return [int(part.address.partition("-")[0]) for part in m.parts_in(start.inlets[0].listing)]


def restart(world, entries, *claims, workers=4):
    """The claims are of attempts that still run, on the only daemon."""
    world.manager = Manager(1, entries, world.now)
    world.running = {start.attempt: start for start in claims}
    world.send(CLIENT, m.Hello(str(CLIENT), [7]))
    offer = m.Offer(f"daemon {A}", "host", workers, place="place", gpus=1)
    claimed = [m.Claim(each.job, each.attempt, each.vertex, each.basis) for each in claims]
    return world.send(A, m.Joined(offer, [], claimed))


def test_buckets_are_dealt_to_readers_by_their_loads():
    world = World(4)
    world.submit(gathered(1, Division(by_key=True), buckets=5, fit=100))
    world.finish(1, loads=loads(50, 50, 100, 10, 90))
    inlets = [start.inlets[0] for start in world.running.values()]
    assert [(each.port, each.ports) for each in inlets] == [(0, 2), (2, 1), (3, 2)]
    for attempt in (4, 2, 3):
        world.finish(attempt)
    assert [part.address for part in world.sent(m.Produced)[0].parts] == ["2-1", "3-1", "4-1"]


@pytest.mark.parametrize(
    ("sorts", "uniform", "read"), [(False, (), [[1], [2]]), (True, (0,), [[1], [2]]), (True, (), [[1, 2]])]
)
def test_a_hot_bucket_is_cut_by_its_sources_unless_it_has_keys_to_sort(sorts, uniform, read):
    world = World(4)
    world.submit(gathered(2, Division(by_key=True, sides=[0], sorts=sorts), buckets=1, fit=100))
    for attempt in (1, 2):
        world.finish(attempt, loads=loads(100), uniform=uniform)
    assert [sources(start) for start in world.running.values()] == read


@pytest.mark.parametrize(("commutative", "merged"), [(True, [[0, 1, 2, 4]]), (False, [[0, 1, 2]])])
def test_a_merge_takes_what_one_daemon_holds_and_only_neighbours_if_order_matters(commutative, merged):
    layout = Layout.decode(gathered(5, merge=Task(MERGE, b""), commutative=commutative))
    for number, daemon in enumerate([A, A, A, B, A]):
        layout.tasks[number].placing = Placing(0, (f"disk {daemon}",), only_there=True)
    world = World(4, 1)
    world.submit(layout.encode())
    writers = dict(world.running)
    for attempt in writers:
        world.finish(attempt, trees.WORTH_BYTES)
    assert [[writers[each].vertex for each in sources(start)] for start in world.running.values()] == merged
    assert world.busy() == [A]


def test_no_merge_is_added_behind_a_reader_that_has_finished():
    layout = Layout.decode(gathered(2, merge=Task(MERGE, b""), commutative=True))
    layout.tasks += [Task(0, b""), Task(1, b"")]
    layout.links[0].sources, layout.links[0].targets = [0, 1, 3], [2, 4]
    layout.links.append(Link([4], []))
    world = World(3)
    world.submit(layout.encode())
    for attempt in (1, 2, 3, 4):
        world.finish(attempt, trees.FULL_BYTES // 2)
    del world.running[5]
    world.send(CLIENT, m.Consumed(7, 0, world.sent(m.Produced)[0].digest))
    world.send(A, Left())
    world.join(B, 3)
    world.join(C)
    for attempt in list(world.running):
        world.finish(attempt, trees.FULL_BYTES // 2)
    assert [start.vertex for start in world.running.values()] == [4]


def test_a_backup_that_stops_short_wins_and_the_rest_is_done_once():
    world = World(1, 1, 1)
    world.submit(splits(2))
    world.finish(1)
    assert world.wait(5)[0] == m.Shorten(2)
    assert m.Stop(2) in world.finish(3, reached=HALF)
    assert m.Discard(["2-1"]) in world.finish(2, reached=HALF // 2)
    world.finish_all()
    shares = [start.share for start in world.sent(m.Start)[3:]]
    assert [shares[0].low, *(each.stop for each in shares)] == [*(each.low for each in shares), m.WHOLE_ITEM]
    assert shares[0].low == HALF


def test_a_claim_is_refused_if_its_vertex_is_unknown_or_has_another_meaning():
    world = World(4)
    world.submit(splits(1))
    accepted = world.manager.take_entries()
    world.finish(1, reached=HALF)
    piece = world.running[2]
    other = Divided(7, 0, [m.Share(0, m.WHOLE_ITEM, 9), m.Share(9, m.WHOLE_ITEM, m.WHOLE_ITEM)], "")
    assert m.Stop(2) not in restart(world, accepted + world.manager.take_entries(), piece)
    assert m.Stop(2) in restart(world, accepted, piece)
    assert m.Stop(2) in restart(world, [*accepted, other], piece)


def test_a_job_reads_all_of_a_kept_output_that_is_divided_after_it_was_submitted():
    world = World(4)
    world.submit(splits(1), keep=True)
    links = [Link([], [0], kept=(Kept(7, 0),)), Link([0], [])]
    world.submit(Layout(["use"], [Task(0, b"")], links).encode(), job=8)
    world.finish(1, reached=HALF)
    world.finish_all()
    *pieces, reader = world.sent(m.Start)
    assert (reader.job, sources(reader)) == (8, [each.attempt for each in pieces])


def test_pieces_of_a_split_that_ran_ahead_of_the_window_wait_for_it_and_can_be_retried():
    world = World(4)
    world.submit(splits(2), window=1)
    accepted = world.manager.take_entries()
    world.finish(1)
    world.send(CLIENT, m.Consumed(7, 0, world.sent(m.Produced)[0].digest))
    restart(world, accepted, world.running[2])
    world.finish(2, reached=HALF)
    world.finish(min(world.running))
    world.send(CLIENT, m.Consumed(7, 0, world.sent(m.Produced)[0].digest))
    world.fail(min(world.running))
    world.finish_all()
    assert [ended.failure for ended in world.sent(m.Ended)] == [None]


def test_an_adopted_attempt_keeps_its_gpu():
    world = World()
    world.submit(stage(2, Placing(gpus=1)))
    accepted = world.manager.take_entries()
    restart(world, accepted)
    (first,) = world.running.values()
    restart(world, accepted, first)
    assert list(world.running.values()) == [first]


@pytest.mark.parametrize(
    ("layout", "reached", "weights"),
    [(splits(1), 0, b""), (splits(1), m.WHOLE_ITEM, b""), (stage(1), HALF, b""), (splits(1), HALF, b"odd")],
    ids=["at the start", "at the end", "not a split", "loads"],
)
def test_a_report_that_no_rewrite_could_follow_is_refused(layout, reached, weights):
    world = World(1)
    world.submit(layout)
    state = world.manager.state
    assert validation.makes_sense(state, A, m.Finished(1, [m.Part("file", "x")]))
    report = m.Finished(1, [m.Part("file", "x", loads=weights)], reached=reached)
    assert not validation.makes_sense(state, A, report)


@pytest.mark.parametrize(
    ("division", "options", "sound"),
    [
        (Division(by_key=True, sides=[0]), {"fit": 1}, True),
        (Division(by_key=True), {}, False),
        (Division(sides=[1]), {"fit": 1}, False),
        (Division(by_item=True), {"transport": None}, False),
        (None, {"merge": Task(MERGE, b""), "transport": "tcp", "streams": True}, False),
        (None, {"fit": 1, "buckets": 1 << 40}, False),
    ],
)
def test_a_plan_that_no_rewrite_could_follow_is_refused(division, options, sound):
    submit = m.Submit(7, gathered(1, division, **options), b"")
    assert validation.makes_sense(World().manager.state, CLIENT, submit) == sound


def test_no_daemon_passes_a_broadcast_on_more_than_twice():
    readers = list(range(1, 9))
    links = [Link([0], readers, kind="broadcast"), *(Link([n], []) for n in readers)]
    world = World(*[1] * 8)
    world.submit(Layout(["write", "read"], [Task(0, b""), *[Task(1, b"")] * 8], links).encode())
    world.finish(1, spreading.LEAST_BYTES)
    relays = [start.inlets[0].relay for start in world.running.values()]
    assert [relays.count(each) for each in set(relays)] == [2] * 4


def test_at_a_fiftieth_of_the_papers_scale_trees_spare_the_racks_and_input_is_read_locally(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from simulation import scale

    with_trees, without, *others = scale.report(0.02, lambda line: None)
    assert with_trees.vertices["merge"]
    assert with_trees.across_racks < 0.8 * without.across_racks  # The paper's racks kept 118 GB of 154.
    assert all(each.read_locally > 0.9 for each in (with_trees, without, *others))
