"""The daemon's core, one event at a time. The simulator covers it in whole clusters."""

import pytest

from adryad.daemon_core import protocol as p
from adryad.daemon_core.core import DaemonCore
from adryad.errors import ProtocolError
from adryad.wire import messages as m

JOB = 1
REMOTE = m.Part("file", "theirs", records=3, places=("origin",))
RAISED = m.Failure("raised", summary="no such file")


@pytest.fixture
def core():
    core = DaemonCore(m.Offer("id", "host", 2, place="here"), "scratch")
    core.handle(p.Connected())
    core.handle(m.Load(JOB, b"code"))
    return core


def start(attempt, *parts, job=JOB, relay=""):
    inlets = [m.Inlet(0, 0, m.listing_of(list(parts)), reading="broadcast", relay=relay)] if parts else []
    return m.Start(job, attempt, 0, b"", 0, inlets, [])


def file_read_by(instruction):
    (part,) = instruction.message.inlets[0].channels()
    return part.copy


def lost(download):
    return p.Downloaded(download.path, losses=[m.Loss(REMOTE.address, download.place)])


@pytest.mark.parametrize("event", [m.Hello("client"), p.FromWorker(m.Retire()), object()])
def test_an_event_without_a_handler_is_an_error(core, event):
    with pytest.raises(ProtocolError, match="no handler"):
        core.handle(event)


def test_a_broadcast_is_downloaded_once_and_kept_until_its_job_is_released(core):
    (download,) = core.handle(start(1, REMOTE))
    assert core.handle(start(2, REMOTE)) == []
    assert list(map(file_read_by, core.handle(p.Downloaded(download.path, 100)))) == [download.path] * 2
    reports = [core.handle(p.FromWorker(m.Finished(attempt, []))) for attempt in (1, 2)]
    assert [report.message.remote_bytes for (report,) in reports] == [100, 0]
    assert p.Delete([("file", download.path)]) in core.handle(m.Release(JOB))


def test_a_failed_download_is_not_held_against_a_later_attempt(core):
    (first,) = core.handle(start(1, REMOTE))
    delete, report = core.handle(lost(first))
    assert delete == p.Delete([("file", first.path)])
    assert report.message.failure.losses == [m.Loss(REMOTE.address, "origin")]
    (second,) = core.handle(start(2, REMOTE))
    assert file_read_by(*core.handle(p.Downloaded(second.path))) == second.path


def test_a_broadcast_comes_from_its_origin_only_if_the_relay_fails(core):
    (first,) = core.handle(start(1, REMOTE, relay="relay"))
    delete, second = core.handle(lost(first))
    assert (first.place, second.place, delete) == ("relay", "origin", p.Delete([("file", first.path)]))
    assert core.store.awaited_by(first.request) == second.path
    assert file_read_by(*core.handle(p.Downloaded(second.path))) == second.path
    assert [part.copy for part in core.to_serve(first.request)] == [second.path]
    assert core.to_serve(second.request) == [None]


def test_a_copy_that_is_ordered_twice_is_kept_once(core):
    first, second = core.handle(m.Copy(REMOTE, 1)) + core.handle(m.Copy(REMOTE, 1))
    copied = p.ToManager(m.Copied(REMOTE.address, True))
    assert core.handle(p.Downloaded(first.path)) == [copied]
    assert core.handle(p.Downloaded(second.path)) == [p.Delete([("file", second.path)]), copied]
    assert core.handle(m.Discard([REMOTE.address])) == [p.Delete([("file", first.path)])]


def test_releasing_a_job_stops_the_attempts_that_wait_for_its_downloads(core):
    (download,) = core.handle(start(1, REMOTE))
    assert core.handle(m.Release(JOB))[:2] == [
        p.ToManager(m.Failed(1, m.Failure("stopped"))),
        p.CancelDownload(download.path),
    ]


def test_an_attempt_waits_for_its_modules_and_its_pipes_wait_with_it(core):
    prepare, _ = core.handle(m.Load(2, b"code", "digest", b"archive"))
    assert prepare.archives == {"digest": b"archive"}
    order, opened = start(1, job=2), m.PipeOpened(1, 0, 0, "pipe")
    assert core.handle(order) + core.handle(opened) == []
    assert core.handle(p.ScratchPrepared(prepare.number)) == [p.ToWorkers(order), p.ToWorkers(opened)]


@pytest.mark.parametrize(
    ("found", "kind"), [({}, "raised"), ({"was_deleted": True}, "stopped"), ({"error": "full"}, "misplaced")]
)
def test_a_failure_is_not_the_vertexs_if_the_scratch_folder_had_gone(core, found, kind):
    core.handle(start(1))
    (prepare,) = core.handle(p.FromWorker(m.Failed(1, RAISED)))
    (report,) = core.handle(p.ScratchPrepared(prepare.number, **found))
    assert report.message.failure.kind == kind


def test_nothing_starts_in_a_folder_that_has_taken_the_scratch_folders_name(core):
    (prepare,) = core.handle(p.ScratchMissing())
    assert core.handle(start(1, REMOTE)) == []
    (report,) = core.handle(p.ScratchPrepared(prepare.number, error="File exists"))
    assert "cannot be made again (File exists)" in report.message.failure.summary


def test_a_drain_outlasts_one_manager_but_ends_without_any(core):
    core.handle(start(1))
    assert core.handle(p.DrainRequested()) == [p.ToManager(m.Drain())]
    (first,) = core.handle(p.Disconnected())
    (joined,) = core.handle(p.Connected())
    assert joined.message.draining
    assert core.handle(first.event) == []
    (second,) = core.handle(p.Disconnected())
    assert core.handle(second.event) == [p.Exit()]
