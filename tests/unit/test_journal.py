"""The manager's journal on disk."""

import os
import stat

import pytest
from support import FIXTURES

from adryad.errors import UsageError
from adryad.manager import journal
from adryad.manager.core import Manager
from adryad.manager.journal import Journal
from adryad.manager.model.entries import Accepted, Forgotten, Present, Read, Released, Won
from adryad.wire.messages import Finished, Joined, Offer, Part, Start, Submit

HEADER = journal.SIGNATURE + b"%d\n" % journal.VERSION


def entries_of(job, modules="modules"):
    return [
        Accepted(job, "client", Submit(job, b"layout", b"", modules=modules), 2, 40),
        Won(job, 0, -5, [Finished(1, [Part("file", "address", 3, 30, 7)])]),
        Read(job, 0, 7),
    ]


FACTS = [Present(0, "daemon", True), *entries_of(7)]
RECORDS = [journal.encode(entry) for entry in FACTS]
DATA = b"".join(RECORDS)


def whole_before(offset):
    return [entry for count, entry in enumerate(FACTS, 1) if len(b"".join(RECORDS[:count])) <= offset]


def opened(folder, content):
    folder.mkdir()
    (folder / "journal").write_bytes(content)
    return Journal(str(folder))


def recovered(folder):
    """From a copy, since the journal's folder stays locked."""
    return opened(folder.with_name(f"{folder.name}-copy"), (folder / "journal").read_bytes()).take_recovered()


def test_appended_entries_are_recovered_before_any_sync(tmp_path):
    Journal(str(tmp_path / "state")).append(FACTS)
    assert recovered(tmp_path / "state") == FACTS


def test_a_journal_torn_at_any_byte_gives_its_whole_records():
    for size in range(len(DATA) + 1):
        assert list(journal.decode(DATA[:size])) == whole_before(size)
        assert list(journal.decode(DATA[:size] + b"\xff" * 64)) == whole_before(size)


def test_damage_at_any_byte_ends_the_journal_there():
    for offset in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[offset] ^= 0x10
        assert list(journal.decode(bytes(damaged))) == whole_before(offset)


@pytest.mark.parametrize("tail", [RECORDS[-1][:-3], bytes(4096)], ids=["torn", "zeros"])
def test_entries_appended_after_a_bad_tail_are_not_lost(tmp_path, tail):
    kept = opened(tmp_path / "state", HEADER + b"".join(RECORDS[:-1]) + tail)
    assert kept.take_recovered() == FACTS[:-1]
    kept.append([Released(7)])
    assert recovered(tmp_path / "state") == [*FACTS[:-1], Released(7)]


def test_it_stays_bounded_over_thousands_of_jobs(tmp_path):
    kept, sizes = Journal(str(tmp_path / "state")), []
    kept.append(FACTS)
    for job in range(100, 10_100):
        comings = [Present(0, str(job), True), Present(0, str(job), False)]
        kept.append([*entries_of(job, str(job)), *comings, Released(job), Forgotten(job)])
        sizes.append((tmp_path / "state/journal").stat().st_size)
    assert sizes != sorted(sizes)
    assert max(sizes) < journal.SLACK_BYTES + 10 * len(DATA)
    assert recovered(tmp_path / "state") == FACTS


def test_a_job_submitted_again_after_it_was_forgotten_is_kept():
    again = entries_of(7)
    assert journal.compacted([*entries_of(7), Released(7), Forgotten(7), *again]) == again


@pytest.mark.parametrize(
    ("content", "words"),
    [(journal.SIGNATURE + b"99\n" + DATA, "version 99"), (b"Dear diary", "not a manager's journal")],
    ids=["version", "other file"],
)
def test_what_it_cannot_read_is_refused_and_left_alone(tmp_path, content, words):
    with pytest.raises(UsageError, match=words):
        opened(tmp_path / "state", content)
    assert (tmp_path / "state/journal").read_bytes() == content


def test_a_users_file_with_the_name_of_its_draft_is_left_alone(tmp_path):
    (tmp_path / "journal.new").write_text("Dear diary")
    with pytest.raises(UsageError, match="not a manager's journal"):
        Journal(str(tmp_path))
    assert (tmp_path / "journal.new").read_text() == "Dear diary"


def test_two_managers_cannot_share_a_folder(tmp_path):
    Journal(str(tmp_path / "state")).append(FACTS)
    with pytest.raises(UsageError, match="another manager"):
        Journal(str(tmp_path / "state"))
    assert recovered(tmp_path / "state") == FACTS


def test_only_its_owner_can_read_it(tmp_path):
    Journal(str(tmp_path / "state"))
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("state", "state/journal")]
    assert modes == [0o700, 0o600]


def test_a_stored_journal_of_version_1_goes_on_where_it_stopped(tmp_path):
    """Its job's two writers had finished, and their reader had been divided in two."""
    stored = opened(tmp_path / "state", (FIXTURES / "state-v1/journal").read_bytes())
    manager = Manager(2, stored.take_recovered())
    outbox = manager.handle(
        1, Joined(Offer("daemon", "host", 2, 1 << 30, "host:1"), addresses=["first", "second"])
    )
    starts = [message for _, message in outbox if isinstance(message, Start)]
    assert [each.inlets[0].port for each in starts] == [0, 1]
    assert [part.address for part in starts[0].inlets[0].channels()] == ["first", "second"]
    assert manager.state.jobs[7].stats().counters == {"seen": 10}


def test_a_journal_of_version_1_loses_its_secrets_and_keeps_its_jobs(tmp_path):
    """Its script had persisted a dataset, with one record in quarantine, and had written to a folder."""
    old = (FIXTURES / "state-v1-with-code/journal").read_bytes()
    assert b"made-up-key" in old
    assert b"made-up-option" in old
    managers = [Manager(2, opened(tmp_path / "state", old).take_recovered())]
    assert os.listdir(tmp_path / "state") == ["journal"]
    assert b"made-up" not in (tmp_path / "state/journal").read_bytes()
    managers.append(Manager(3, recovered(tmp_path / "state")))
    for manager in managers:
        stats = [job.stats() for job in manager.state.jobs.values() if job.submit.keep]
        assert [(each.counters, each.quarantined) for each in stats] == [({"seen": 3}, 1)]
