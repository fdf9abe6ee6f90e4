"""Snapshot isolation for `read_sql`: an action sees one state of each table, however many jobs it takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from adryad.query.dag import walk
from adryad.query.logical import databases, deferred, recordwise
from adryad.query.logical.hints import Hint
from adryad.query.logical.plan import Node, substitute
from adryad.storage.databases.snapshots import Snapshots, current


class ActionSnapshots(Snapshots):
    def __init__(self, roots: Sequence[Node], *, shares: bool = True, streams: bool = False) -> None:
        nodes = list(walk(roots, _is_computed))
        classes = set(map(type, nodes))
        self.loops = deferred.Iterate in classes
        # Such an action may take long, or run the script's own code, which may write.
        is_open_ended = streams or self.loops or bool(classes & {recordwise.Calls, Hint})
        super().__init__(shares=shares, may_lock=not is_open_ended, streams=streams)
        self.copies: WeakKeyDictionary[Node, Node] = WeakKeyDictionary()
        self._reads = [each for each in nodes if isinstance(each, databases.ReadSql)]

    @contextmanager
    def planning(self) -> Iterator[None]:
        token = current.set(self)
        try:
            # All are locked first: a table that is emptied after the snapshot would seem empty in it too.
            for relation in [each.format.described for each in self._reads]:
                if relation.dialect.exports_snapshots:
                    self.of(relation.database)
            yield
        finally:
            current.reset(token)


def _is_computed(plan: Node) -> bool:
    return isinstance(plan, deferred.Persist) and bool(plan.keep.held)


def must_be_read_once(plan: Node) -> bool:
    """Whether a second job that read it might find other rows."""
    if not isinstance(plan, databases.ReadSql):
        return False
    snapshots = current.get()
    return not (snapshots and snapshots.shares and plan.format.described.dialect.exports_snapshots)


def with_copies_for_loops(roots: Sequence[Node]) -> Sequence[Node]:
    """Nothing tells beforehand what the rounds of a loop will read, so each table is read once and kept."""
    snapshots = current.get()
    if not (isinstance(snapshots, ActionSnapshots) and snapshots.loops):
        return roots
    copies = {}
    for each in walk(roots, _is_computed):
        is_original = isinstance(each, databases.ReadSql) and not each.is_copy
        if is_original and each not in snapshots.copies and must_be_read_once(each):
            snapshots.copies[each] = deferred.persisted(each.but(is_copy=True))
        if each in snapshots.copies:
            copies[each] = snapshots.copies[each]
    return substitute(roots, copies)


@contextmanager
def outliving_the_action() -> Iterator[None]:
    """Round a job whose output is kept."""
    snapshots = current.get() or Snapshots()
    snapshots.keeps = True
    try:
        yield
    finally:
        snapshots.keeps = False
    snapshots.check()
