"""The physical operators' kernels: each is a function that a worker runs, with its typed arguments.

The functions themselves are in `adryad.operators`, so that a worker need not import the planner.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from adryad.expressions.terms import Term
from adryad.graph.model import Divides
from adryad.operators.aggregators.base import Folds
from adryad.operators.calls.policy import DeadLetterQueue, Policy
from adryad.operators.interpreted import (
    applying,
    batchwise,
    grouping,
    joining,
    layout_checks,
    partitioning,
    positions,
    sorting,
    sources,
)
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.join_table import Rules
from adryad.operators.interpreted.steps import run_steps
from adryad.operators.io import file_writing
from adryad.operators.io.file_reading import read_pieces
from adryad.query.physical.plan import ANYWHERE, BETWEEN_KEYS, Kernel, Source
from adryad.runtime import provenance
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import InputFormat
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.expressions.datatypes import DataType
    from adryad.operators.columnar.fragment import Fragment
    from adryad.storage.databases.address import Database
    from adryad.storage.databases.dialect import Dialect
    from adryad.storage.databases.partials import Partials
    from adryad.storage.databases.reading import Dicts
    from adryad.storage.databases.snapshots import Snapshot


# Moving records


class Relay(Kernel, frozen=True):
    """Passes its input on. As the reader of a shuffle, it gives that a place in the plan."""

    run = staticmethod(partitioning.relay)
    divides = ANYWHERE


class KeepWhole(Kernel, frozen=True):
    """A relay that stops the manager from making more partitions."""

    run = staticmethod(partitioning.keep_whole)


class PartitionByHash(Kernel, frozen=True):
    """The writing half of a hash shuffle."""

    key: Selector
    buckets: int

    run = staticmethod(partitioning.partition_by_hash)
    divides = ANYWHERE


class PartitionByRange(Kernel, frozen=True):
    """The writing half of a range shuffle. With no `bounds`, it reads them from a second input."""

    order: Order
    bounds: Any

    run = staticmethod(sorting.partition_by_range)
    divides = ANYWHERE


class SampleKeys(Kernel, frozen=True):
    """Samples keys for `ChooseBounds`. With `tee`, the records are its branch 0, and the samples branch 1."""

    order: Order
    size: int
    tee: bool

    run = staticmethod(sorting.sample_keys)
    divides = ANYWHERE


class ChooseBounds(Kernel, frozen=True):
    """Picks the keys that cut samples into `count` ranges."""

    count: int

    run = staticmethod(sorting.choose_bounds)


class PickBranch(Kernel, frozen=True):
    """One branch of a fork that an earlier job ran."""

    number: int

    run = staticmethod(partitioning.pick_branch)
    divides = ANYWHERE


# Record by record


class RunSteps(Kernel, frozen=True):
    """Maps, filters and flat maps, as one loop."""

    kinds: tuple[str, ...]
    titles: tuple[str, ...]
    functions: tuple[Captured | Term, ...]
    limit: int | None
    provenance_depth: int | None

    run = staticmethod(run_steps)

    @property
    def divides(self) -> Divides | None:
        return ANYWHERE if self.limit is None else None


class CallStep(Kernel, frozen=True):
    """One step that is async, or has keywords such as `retries`."""

    kind: str
    title: str
    function: Captured | Term
    policy: Policy
    size: int | None
    format: str
    like: Any
    demand: int | None
    provenance_depth: int | None
    is_traced_on: bool

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.operators.calls.stepping import call_step

        return call_step

    @property
    def divides(self) -> Divides | None:
        return None if self.demand else ANYWHERE


class MapBatches(Kernel, frozen=True):
    """Calls a function with each batch."""

    title: str
    function: Captured
    size: int | None
    format: str
    like: Any

    run = staticmethod(batchwise.map_batches)
    divides = ANYWHERE


class Select(Kernel, frozen=True):
    """A dict of the `values`, by their `names`."""

    names: tuple[str, ...]
    values: Selector

    run = staticmethod(batchwise.select)
    divides = ANYWHERE


class Pick(Kernel, frozen=True):
    """What a selector picks from each record."""

    selector: Selector

    run = staticmethod(partitioning.pick)
    divides = ANYWHERE


class Sample(Kernel, frozen=True):
    """Keeps each record by chance."""

    fraction: float

    run = staticmethod(positions.sample_afresh)
    divides = ANYWHERE


class AttachProvenance(Kernel, frozen=True):
    """Pairs each record with its file and line, ahead of a repartition."""

    depth: int

    run = staticmethod(provenance.attach)


class DetachProvenance(Kernel, frozen=True):
    """Undoes `AttachProvenance`."""

    depth: int

    run = staticmethod(provenance.detach)


class Apply(Kernel, frozen=True):
    """Calls a function with an iterator over each input, or a list of each of the last `lists`."""

    function: Captured
    lists: int

    run = staticmethod(applying.apply)


class Fork(Kernel, frozen=True):
    """Calls a function that yields (branch, record)."""

    function: Captured
    count: int

    run = staticmethod(applying.fork)


# Aggregating and grouping


class Combine(Kernel, frozen=True):
    """The partial aggregation before a shuffle. Unless `eager`, it only makes a row of each record."""

    key: Selector
    folds: Folds
    eager: bool

    run = staticmethod(by_key.combine)
    divides = ANYWHERE


class MergeGroups(Kernel, frozen=True):
    """The final aggregation, of what `Combine` gave."""

    folds: Folds
    shape: by_key.Shape

    run = staticmethod(by_key.merge)
    divides = BETWEEN_KEYS


class FoldPartition(Kernel, frozen=True):
    """The partial aggregation of a whole partition."""

    folds: Folds

    run = staticmethod(by_key.fold_partition)
    divides = ANYWHERE


class FoldStates(Kernel, frozen=True):
    """The final aggregation, of what `FoldPartition` gave."""

    folds: Folds

    run = staticmethod(by_key.fold_states)


class MapGroups(Kernel, frozen=True):
    """Calls a function with each whole group."""

    function: Captured
    flat: bool
    key: Selector
    value: Selector
    order: Order | None
    is_sorted: bool

    run = staticmethod(grouping.map_groups)
    divides = BETWEEN_KEYS


class FoldGroups(Kernel, frozen=True):
    """Aggregates each whole group, in its `order`."""

    folds: Folds
    shape: by_key.Shape
    key: Selector
    value: Selector
    order: Order | None
    is_sorted: bool

    run = staticmethod(grouping.fold_groups)
    divides = BETWEEN_KEYS


# Sorting, and checking a layout


class SortPartition(Kernel, frozen=True):
    """An external sort of one partition."""

    order: Order

    run = staticmethod(sorting.sort_partition)
    divides = Divides("key", (0,), sorts=True)


class KeepBest(Kernel, frozen=True):
    """The first `count` records of a partition by `order`, sorted."""

    order: Order
    count: int

    run = staticmethod(sorting.keep_best)
    divides = ANYWHERE


class CheckHashed(Kernel, frozen=True):
    """Fails if a record is not where its key's hash would put it."""

    key: Selector

    run = staticmethod(layout_checks.check_hashed)


class NoteExtremes(Kernel, frozen=True):
    """The records as branch 0, and the partition's least and greatest keys as branch 1."""

    order: Order
    is_sorted: bool

    run = staticmethod(layout_checks.note_extremes)


class CheckExtremes(Kernel, frozen=True):
    """Fails if the ranges from `NoteExtremes` overlap."""

    reverse: bool
    is_sorted: bool

    run = staticmethod(layout_checks.check_extremes)


# Joining


class Join(Kernel, frozen=True):
    """What the equi-joins share. Their first input probes, and their second builds."""

    picks: tuple[tuple[Selector, Selector], ...]  # The key and the value of each.
    rules: Rules


class HashJoin(Join, frozen=True):
    """Joins two inputs that are hashed alike."""

    run = staticmethod(joining.hash_join)

    @property
    def divides(self) -> Divides | None:
        # A side can be cut up unless the other must know what has matched it in all the pieces.
        can_cut = not self.rules.lone_builds, self.rules.output == "pairs" and not self.rules.lone_probes
        return Divides("key", tuple(side for side in (0, 1) if can_cut[side]))


class BroadcastJoin(Join, frozen=True):
    """Joins with a table of the whole build side, which a worker's vertices share by `table_name`."""

    table_name: int
    join_name: int

    run = staticmethod(joining.broadcast_join)
    divides = ANYWHERE


class MergeJoin(Join, frozen=True):
    """Joins two inputs that are sorted and ranged alike."""

    reverse: bool

    run = staticmethod(joining.merge_join)
    divides = BETWEEN_KEYS


class Cross(Kernel, frozen=True):
    """Pairs each record of its first input with each of its second."""

    run = staticmethod(joining.cross)
    divides = ANYWHERE


# By position


class Slice(Kernel, frozen=True):
    """Its share of the positions from `start` to `stop`."""

    start: int
    stop: int | None

    run = staticmethod(positions.between)


class Enumerate(Kernel, frozen=True):
    """Its share of the records, with their positions."""

    start: int

    run = staticmethod(positions.number)


class Reverse(Kernel, frozen=True):
    """Its share of the records, last first."""

    run = staticmethod(positions.backwards)


class SlidingWindow(Kernel, frozen=True):
    """Its share of the windows of `size` records."""

    size: int

    run = staticmethod(positions.slide)


class Zip(Kernel, frozen=True):
    """Its share of the pairs of two inputs."""

    run = staticmethod(positions.pair_up)


class SeededSample(Kernel, frozen=True):
    """Keeps each record by a draw from its position."""

    fraction: float
    seed: Any

    run = staticmethod(positions.sample_by_position)


class ScanWhile(Kernel, frozen=True):
    """The records as branch 0, and where `test` first failed in the partition as branch 1."""

    test: Captured
    keep_rest: bool
    is_only: bool

    run = staticmethod(positions.scan_while)


class CutWhereScanStopped(Kernel, frozen=True):
    """The records before, or from, the first failure that `ScanWhile` found."""

    test: Captured
    keep_rest: bool

    run = staticmethod(positions.cut_where_scan_stopped)


# Reading


class CountThrough(Source, frozen=True):
    """Yields its range of numbers."""

    run = staticmethod(sources.count_through)


class Unpack(Source, frozen=True):
    """Decodes its share of the script's records."""

    run = staticmethod(sources.unpack)


class ReadPieces(Source, frozen=True):
    """Scans its split of some files. One with no `title` reads samples, or a table."""

    storage: Storage
    format: InputFormat
    with_path: bool
    title: str = ""
    dead_letter_queue: DeadLetterQueue | None = None
    provenance_depth: int | None = None

    run = staticmethod(read_pieces)


class ReadReplica(Source, frozen=True):
    """Reads a partition of a table from a daemon's own disk."""

    storage: Storage
    format: InputFormat
    table: str

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.operators.io.replicas import read_replica

        return read_replica


class ReadRows(Source, frozen=True):
    """Runs its SQL statements."""

    database: Database
    reader: Dicts | Partials
    snapshot: Snapshot | None

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.storage.databases.reading import read_rows

        return read_rows


# Writing


class WriteParts(Kernel, frozen=True):
    """Writes a partition as draft files."""

    to: file_writing.Destination
    partition_by: tuple[str, ...]

    run = staticmethod(file_writing.write_parts)

    @property
    def divides(self) -> Divides | None:
        return None if self.to.format.name == "write_table" else ANYWHERE


class UnifySchemas(Kernel, frozen=True):
    """The schema that holds those of all the drafts."""

    to: file_writing.Destination

    run = staticmethod(file_writing.unify_schemas)


class Conform(Kernel, frozen=True):
    """Writes again the drafts that have another schema."""

    to: file_writing.Destination

    run = staticmethod(file_writing.conform)


class WriteReplica(Kernel, frozen=True):
    """Writes a partition of a table to the daemon's own disk."""

    storage: Storage
    table: str

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.operators.io.replicas import write_replica

        return write_replica


class PackRows(Kernel, frozen=True):
    """Encodes records as rows for a database."""

    dialect: Dialect
    names: tuple[str, ...] | None
    measures: bool
    digests: bool

    divides = ANYWHERE

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.storage.databases.writing import pack_rows

        return pack_rows


# On columns. The SQL provider puts these in place of others.


class RunSql(Kernel, frozen=True):
    """An SQL fragment on DuckDB, in place of several operators. It reads its input as their `first` did."""

    fragment: Fragment
    first: Kernel

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.operators.columnar import programs

        return programs.scan_and_run if isinstance(self.first, ReadPieces) else programs.run_sql

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            **(self.first.arguments if isinstance(self.first, ReadPieces) else {}),
            "fragment": self.fragment,
        }

    @property
    def divides(self) -> Divides | None:
        return self.first.divides


class CombineColumns(Kernel, frozen=True):
    """`Combine` after an edge from rows to columns, with the fragments for each type that it may give."""

    key: Selector
    folds: Folds
    fragments: Mapping[DataType, Sequence[Fragment]]

    divides = ANYWHERE

    @property
    def run(self) -> Callable[..., Any]:
        from adryad.operators.columnar import programs

        return programs.combine
