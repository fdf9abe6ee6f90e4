"""Logical operators that read and write files."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

from adryad.errors import DataError, InputNotFound
from adryad.expressions.datatypes import STR, DataType, common, tuple_of
from adryad.expressions.terms import Path, Term, unless_it_fails
from adryad.graph.model import Placing
from adryad.operators.calls.policy import DeadLetterQueue
from adryad.operators.io import file_writing
from adryad.operators.io.file_reading import unreadable
from adryad.query.logical.field_paths import top_level_names
from adryad.query.logical.plan import Infer, Node, Pruned
from adryad.query.logical.sources import even_slices, source
from adryad.query.physical import kernels
from adryad.query.physical.plan import Concatenation, Operator, Physical, operator, reading
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties, Ranges
from adryad.storage import splits
from adryad.storage.filesystems import compression, disks
from adryad.storage.filesystems.access import Storage, explaining_errors
from adryad.storage.filesystems.urls import is_url, own_name, parent_and_name
from adryad.storage.formats.interface import InputFormat, has_members
from adryad.storage.manifest import is_table, read_manifest
from adryad.storage.paths import File, Location
from adryad.storage.splits import Piece
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline

SPLIT_BYTES = 192 << 20
# Up to this much for each worker, time is likelier to go on functions than on volume.
SPREAD_BYTES = 64 << 20
WORTH_SAMPLING_BYTES = 1 << 20
RECORDS_PER_WINDOW = 8
COMPRESSION_RATIO = 4
HEADERS_AT_ONCE = 16


def _is_skewed(items: Sequence[Sequence[Piece]], workers: int) -> bool:
    sizes = [sum(piece.size for piece in pieces) for pieces in items]
    return workers > 1 and max(sizes) * workers > 1.5 * sum(sizes)


def _sized(items: Sequence[Sequence[Piece]]) -> list[Placing]:
    return [Placing(sum(piece.size for piece in pieces)) for pieces in items]


def _in_wanted_folders(
    storage: Storage, format: InputFormat, files: list[File], conditions: Sequence[Term]
) -> list[File]:
    """One file is always kept, for the plan to learn from."""
    needs = [(unless_it_fails(each), {path[:1] for path in each.paths()}) for each in conditions]

    def ruling_out(file: File) -> set[str]:
        """The fields of its folders by which a condition fails, if any does."""
        with suppress(ValueError):  # A name that does not fit the schema is for the job to report.
            fields = format.from_folders(file)
            for condition, used in needs:
                if used <= {(name,) for name in fields} and not condition(fields):
                    return {str(name) for (name,) in used}
        return set()

    def has_its_own(file: File, names: set[str]) -> bool:
        try:
            return has_members(format, file) or format.may_store(storage, file, names)
        except ValueError:  # A damaged file has no values to set against its folder's.
            return False
        except OSError:  # Reading it will say what is wrong.
            return True

    def is_wanted(file: File) -> bool:
        names = ruling_out(file)
        return not names or (not names <= set(file.notes.omitted) and has_its_own(file, names))

    if not any(file.notes.fields for file in files):
        return files
    with ThreadPoolExecutor(HEADERS_AT_ONCE) as pool:
        wanted = (pool.map if is_url(files[0].path) else map)(is_wanted, files)
        return list(compress(files, wanted)) or files[:1]


class ReadFiles(Node, frozen=True):
    """A scan of files in one format. It may leave out records that fail any of the `conditions`."""

    location: Location
    format: InputFormat
    split_size: int | None
    with_path: bool
    dead_letter_queue: DeadLetterQueue | None
    provenance_depth: int | None = None
    conditions: tuple[Term, ...] = ()

    def plan(self, planner: Planner) -> Physical:
        format = self.format
        storage = self.location.storage.fresh()
        listed = self.location.files(storage, refuse_tables=format.name == "read_parquet")
        format, listed = format.planned_for(storage, self.location, listed)
        files = listed
        if self.conditions:
            files, format = (
                _in_wanted_folders(storage, format, files, self.conditions),
                format.filtered(self.conditions),
            )
            if len(files) < len(listed):  # Those that are skipped need not be like the rest.
                format, files = format.planned_for(storage, self.location, files)
        cost, largest = splits.total_cost(files), max(files, key=lambda file: file.size)
        # Large inputs get few splits, since each has a cost of its own in whatever aggregates it.
        few = cost > SPREAD_BYTES * planner.workers and not planner.expensive
        try:
            share = format.share_read(storage, largest) if few else 1
            record_bytes, most_pieces = format.survey(storage, largest)
        except OSError as error:
            raise unreadable(largest, error) from None
        by_size = planner.whole_rounds(cost * share / SPLIT_BYTES)
        count = max(by_size, planner.least_splits if few else planner.splits)
        items = splits.divide(
            files,
            self.split_size or max(1, math.ceil(cost / count)),
            lambda file: format.can_split(own_name(file.path)) and storage.has_ranges(file),
        )
        size = sum(
            file.size * (COMPRESSION_RATIO if compression.is_compressed(own_name(file.path)) else 1)
            for file in files
        )

        def reader(
            name: str, kernel: kernels.ReadPieces, pieces: list[list[Piece]], properties: Properties
        ) -> Operator:
            return replace(source(name, kernel, properties, pieces), placings=_sized(pieces))

        def sampler(records: int) -> Operator:
            windows = splits.windows(
                files, records // RECORDS_PER_WINDOW, math.ceil(record_bytes * RECORDS_PER_WINDOW)
            )
            shares = even_slices(windows, len(windows), planner.workers)
            kernel = kernels.ReadPieces(storage, format, self.with_path)
            return reader(
                f"read samples of {self.location}", kernel, shares, Properties(len(shares), records, 0)
            )

        title = f"{format.name}({self.location})"
        can_split = not (self.split_size or planner.repeats)
        made = reader(
            title if len(files) == len(listed) else f"{title}, {len(files)} of {len(listed)} files",
            kernels.ReadPieces(
                storage,
                format,
                self.with_path,
                title,
                self.dead_letter_queue,
                self.provenance_depth,
                can_split=can_split,
            ),
            items,
            Properties(
                len(items), size / record_bytes, size, tuple if self.with_path else format.record_type
            ),
        )
        can_sample = (
            format.samples_cheaply
            and not self.dead_letter_queue
            and size >= WORTH_SAMPLING_BYTES
            and all(format.can_split(own_name(each.path)) for each in files)
        )
        # A file counts as one piece of its own size, over the most that it can be cut into.
        too_few_pieces = largest.size * planner.workers > 1.5 * most_pieces * sum(file.size for file in files)
        skewed = (
            not self.split_size
            and planner.workers > 1
            and (too_few_pieces or _is_skewed(items, planner.workers))
        )
        return replace(made, sampler=sampler if can_sample else None, skewed=skewed)

    @property
    def quarantine(self) -> DeadLetterQueue | None:
        return self.dead_letter_queue

    def dtype(self) -> DataType:
        return self.dtype_within(None)

    def dtype_within(self, most_files: float | None) -> DataType:
        """The type that all files agree on, if there are at most so many. With None, the largest file's."""
        storage, format = self.location.storage.fresh(), self.format
        listed = self.location.files(storage)
        if format.dtype_varies and any(has_members(format, file) for file in listed):
            return None
        if format.dtype_varies:
            format, listed = format.planned_for(storage, self.location, listed)
        if most_files is None or not format.dtype_varies:
            listed = [max(listed, key=lambda file: file.size)]
        dtype: DataType = None
        for file in listed if len(listed) <= (most_files or 1) else ():
            with suppress(DataError, OSError):  # For the job to report, if it comes to read this file.
                found = format.dtype(storage, file)
                if dtype and found and (found := common(dtype, found)) is None:
                    dtype = None
                    break
                dtype = found or dtype
        return tuple_of(STR, dtype) if self.with_path else dtype

    def outline(self, given: Outline, infer: Infer) -> Outline:
        return given.of_files(self.location, self.format, not self.with_path, infer)

    def prune(self, used: set[Path]) -> Pruned:
        names = None if self.with_path or self.dead_letter_queue else top_level_names(used)
        return self if names is None else self.but(format=self.format.narrowed(names)), []

    def __str__(self) -> str:
        return f"{self.format.name}({self.location})"


class ReadTable(Node, frozen=True):
    """`ad.read_table`. Its partitions, and what is known of their layout, are as they were written."""

    location: Location
    types: tuple[type, ...]

    def plan(self, planner: Planner) -> Physical:
        from adryad.storage.formats import table
        from adryad.storage.formats.table_values import ClassNote

        storage = self.location.storage.fresh()
        with explaining_errors("read", folder := self.location.absolute(self.location.patterns[0])):
            manifest = read_manifest(storage, folder)
        if manifest is None or not is_table(manifest):
            raise InputNotFound(
                f"there is no table at {self.location}; give the folder that `write_table` made"
            )
        if (notes := manifest["written_as"])["table"] not in (table.VERSION, table.VERSION_ON_DAEMONS):
            raise DataError(
                f"{self.location} is a table of version {notes['table']}; upgrade adryad to read it"
            )
        wanted = [ClassNote(module, name, tuple(fields)) for module, name, fields in notes["classes"]]
        classes = Captured(
            {note[:2]: table.find_class(note, self.types) for note in wanted}, "the table's classes"
        )
        name, format = f"read_table({self.location})", table.TableFormat(classes)
        if "on_daemons" in notes:
            made = _read_replicas(name, storage, format, notes["on_daemons"])
        else:
            found = {parent_and_name(file.path)[1]: file for file in self.location.files(storage)}
            if missing := manifest["parts"].keys() - found.keys():
                raise DataError(
                    f"the table {self.location} lacks its part {min(missing)}; restore it from a copy"
                )
            items = [[Piece(found[part], 0, None)] for part in manifest["parts"]]
            properties = Properties(len(items), sum(manifest["parts"].values()), 0)
            made = source(
                name, kernels.ReadPieces(storage=storage, format=format, with_path=False), properties, items
            )
            made = replace(made, placings=_sized(items), skewed=_is_skewed(items, planner.workers))
        properties = made.properties.but(
            bytes=COMPRESSION_RATIO * sum(each.size for each in made.placings or ())
        )
        layout = notes["layout"]
        properties = properties.but(
            hashed=_selector(layout["hashed"])
            if layout.get("hash") == table.HASH and planner.hashes_as_usual
            else None,
            ranges=Ranges(_order(layout["ranges"])) if "ranges" in layout else None,
            order=_order(layout["order"]) if "order" in layout else None,
        )
        return replace(
            made, properties=properties, skewed=made.skewed and not (properties.hashed or properties.ranges)
        )

    def __str__(self) -> str:
        return f"read_table({self.location})"


def _read_replicas(name: str, storage: Storage, format: InputFormat, notes: dict[str, Any]) -> Operator:
    from adryad.operators.io.replicas import Replica

    items = [[Replica(**each) for each in part["replicas"]] for part in notes["parts"]]
    if not all(map(disks.is_name, [notes["name"], *(each.file for item in items for each in item)])):
        raise DataError(f"the manifest of {name} is damaged; restore it, or write the table again")
    placings = [
        Placing(
            item[0].size,
            tuple(each.disk for each in item),
            True,
            " or ".join(sorted({each.host for each in item})),
        )
        for item in items
    ]
    properties = Properties(len(items), sum(part["records"] for part in notes["parts"]), 0)
    made = source(
        name, kernels.ReadReplica(storage=storage, format=format, table=notes["name"]), properties, items
    )
    return replace(made, placings=placings)


def _stored(key: Selector) -> Any:
    return [_stored(part) for part in key.part] if isinstance(key.part, tuple) else key.name


def _can_store(key: Selector) -> bool:
    if isinstance(key.part, tuple):
        return all(map(_can_store, key.part))
    return key.part is None or key.name is not None


def _selector(stored: Any) -> Selector:
    return Selector(tuple(map(_selector, stored))) if isinstance(stored, list) else Selector.of(stored)


def _order(stored: dict[str, Any]) -> Order:
    return Order(_selector(stored["key"]), stored["reverse"], tuple(stored["turned"]))


def _stored_layout(planner: Planner, properties: Properties) -> dict[str, Any]:
    """Functions are code, so only keys made of fields and positions are remembered."""
    from adryad.storage.formats.table import HASH

    layout: dict[str, Any] = {}
    if planner.hashes_as_usual and properties.hashed and _can_store(properties.hashed):
        layout = {"hashed": _stored(properties.hashed), "hash": HASH}
    for name, order in {
        "ranges": properties.ranges and properties.ranges.order,
        "order": properties.order,
    }.items():
        if order and _can_store(order.selector):
            layout[name] = {"key": _stored(order.selector), "reverse": order.reverse, "turned": order.turned}
    return layout


class WriteFiles(Node, frozen=True):
    """Writes draft files, and yields a record for each. Planning adds the table's layout to `notes`."""

    name: str
    to: file_writing.Destination
    partition_by: tuple[str, ...]
    notes: dict[str, Any]

    def plan(self, planner: Planner, records: Physical) -> Physical:
        if self.to.format.name == "write_table":
            self.notes["layout"] = _stored_layout(planner, records.properties)
        few = Properties(records.properties.partitions, 0, 0)
        drafts = operator(
            self.name, kernels.WriteParts(to=self.to, partition_by=self.partition_by), few, records
        )
        if not self.to.format.rewrites:
            return drafts
        schema = reading(
            operator(f"{self.name}'s columns", kernels.UnifySchemas(to=self.to), Properties(1, 0, 0), drafts),
            "all",
        )
        return reading(operator(self.name, kernels.Conform(to=self.to), few, drafts, schema), "own", "all")


class WriteReplicas(Node, frozen=True):
    """Writes each partition of a table to the disks of several daemons."""

    name: str
    storage: Storage
    table: str
    replicas: int
    notes: dict[str, Any]

    def plan(self, planner: Planner, records: Physical) -> Physical:
        self.notes["layout"], count = (
            _stored_layout(planner, records.properties),
            records.properties.partitions,
        )
        placings = [
            Placing(apart=planner.name_for(self.table, part) if self.replicas > 1 else None, once=True)
            for part in range(count)
        ]
        writer = operator(
            self.name,
            kernels.WriteReplica(storage=self.storage, table=self.table),
            Properties(count, 0, 0),
            records,
        )
        writers = tuple(replace(writer, placings=placings) for _ in range(self.replicas))
        return Concatenation(self.name, Properties(count * self.replicas, 0, 0), writers)
