"""The actions that write files, such as `write_csv`, and the staging of their output folder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypedDict, Unpack, cast

from adryad.client import terminal
from adryad.errors import DataError, UsageError
from adryad.operators.io.file_writing import Destination
from adryad.query.api.action_method import action_method
from adryad.query.api.actions import Action
from adryad.query.api.arguments import field_names, one_character
from adryad.query.driver import replicated
from adryad.query.driver.outputs import ActionRun, Output, Writing
from adryad.query.logical import files
from adryad.query.logical.plan import Node
from adryad.records import tabular
from adryad.records.batches import Records
from adryad.settings import in_force, whole_number
from adryad.storage.commit import folders
from adryad.storage.commit.drafts import Draft
from adryad.storage.commit.protocol import Participant
from adryad.storage.commit.staging import folder_name, is_from_commit
from adryad.storage.filesystems import compression as archives
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import OutputFormat
from adryad.storage.formats.schemas import SchemaLike, captured_schema
from adryad.storage.formats.text import TextFormat, TextOutput
from adryad.storage.manifest import read_manifest
from adryad.storage.paths import Location, PathLike

_PARQUET_CODECS = ("zstd", "snappy", "gzip", "brotli", "lz4", None)


class ArrowSchema(Protocol):
    """A `pyarrow.Schema`."""

    def empty_table(self) -> Any: ...


class TableOptions(TypedDict, total=False):
    overwrite: bool
    storage_options: Mapping[str, Any] | None


class WriteOptions(TableOptions, total=False):
    partition_by: str | Iterable[str] | None


def _is_from_earlier_run(storage: Storage, target: str, checkpoint: str, run: str) -> bool:
    """Whether an earlier run of this checkpoint wrote the folder, so that a resumed one may replace it."""
    with suppress(DataError, OSError, KeyError, TypeError, ValueError):
        name, writer = (read_manifest(storage, target) or {})["written_as"]["checkpoint"]
        return bool(name == checkpoint and writer != run)
    return False


def _with_source_types(format: Any, source: Node) -> OutputFormat:
    if format.name == "write_parquet":
        from adryad.query.logical.column_types import outline_of

        outline = outline_of(source)
        format = replace(format, like=outline.schema, is_whole=outline.is_whole)
    return cast(OutputFormat, format)


class _Folder(Output):
    location: Location

    def __init__(
        self,
        source: Node,
        location: Location,
        format: OutputFormat,
        partition_by: tuple[str, ...],
        replicas: int,
        overwrite: bool,
        has_options: bool,
    ) -> None:
        self.source, self.location, self.replicas = source, location, replicas
        self.options = self.format, self.partition_by = format, partition_by
        self.overwrite, self.has_options = overwrite, has_options
        self.target = location.absolute(location.patterns[0])
        self.name, self.title = folder_name(self.target), f"{format.name}({location})"

    def start(self, run: ActionRun) -> Writing:
        return _Drafting(self, run)

    def still_has(self, stamp: Any) -> bool:
        return is_from_commit(self.location.storage.fresh(), self.target, stamp)


class _Drafting(Writing):
    def __init__(self, output: _Folder, run: ActionRun) -> None:
        self._output, self._cluster = output, run.cluster
        storage, checkpoint, format = output.location.storage.fresh(), run.cluster.checkpoint, output.format
        resumes = checkpoint and _is_from_earlier_run(storage, output.target, checkpoint.name, checkpoint.run)
        replaces = bool(output.overwrite or resumes or run.may_replace)
        self._staging = staging = folders.stage(storage, output.target, replaces)
        run.stack.callback(staging.close)
        staging.commit = run.entry_fields["stamp"] = run.commit
        staging.has_options = output.has_options
        notes: dict[str, Any] = {"checkpoint": [checkpoint.name, checkpoint.run]} if checkpoint else {}
        self._replaced: str | None = None
        self._guarded = 0

        def take(drafts: list[Draft], schemas: list[Any]) -> None:
            self._replaced = replicated.name_at(storage, output.target) if replaces else None
            self._guarded = sum(each.guarded for each in drafts)
            staging.take(drafts, format.suffix, format.notes(schemas) | notes)

        if output.replicas:
            self.plan, self._finish = replicated.prepare(
                run,
                output.source,
                output.title,
                storage,
                output.replicas,
                notes,
                take,
                lambda: staging.is_kept,
            )
        else:
            format = _with_source_types(format, output.source)
            to, fields = Destination(storage, staging.drafts, format), output.partition_by
            self.plan = files.WriteFiles(name=output.title, to=to, partition_by=fields, notes=notes).on(
                output.source
            )
            self._finish = lambda drafts: take(drafts, [each.schema for each in drafts])

    async def gather(self, records: Records) -> None:
        self._finish(records)

    def participant(self, others: list[Any]) -> Participant:
        return self._staging

    def committed(self) -> None:
        if self._replaced:
            replicated.drop(self._cluster, self._replaced)
        if self._guarded and not in_force().quiet:
            terminal.say(
                f"{self._output.title} guarded {self._guarded:,} cell(s) with an apostrophe, so that a "
                "spreadsheet will not run them as formulas; guard_formulas=False turns this off"
            )


class FileWriters:
    _plan: Node

    def _write(
        self,
        path: PathLike,
        format: OutputFormat,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        partition_by: str | Iterable[str] | None = None,
        **unknown: Any,
    ) -> Action[None]:
        replicas = unknown.pop("replicas", 0) if format.name == "write_table" else 0
        if unknown:
            raise UsageError(f"`{format.name}` has no keyword `{next(iter(unknown))}`")
        location = Location.of([path], storage_options)
        fields = () if partition_by is None else field_names(partition_by, "`partition_by`")
        return Action(
            _Folder(self._plan, location, format, fields, replicas, overwrite, bool(storage_options))
        )

    @action_method
    def write_text(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        """Write each record, as `str` gives it, on a line of a part file in the new folder `path`.

        With every writer, the folder appears whole or not at all, `overwrite=True` replaces only a folder
        that adryad wrote, and `partition_by` names fields that become Hive-style folders. A worker holds a
        batch; with `partition_by` it sorts its partition by folder, which spills.

        >>> ad.range(3).write_text("numbers", compression="zstd")
        >>> ad.read_text("numbers").collect()
        ['0', '1', '2']
        """
        format = TextOutput(".txt" + archives.suffix_for(compression), TextFormat(encoding, errors))
        return self._write(path, format, **options)

    @action_method
    def write_jsonl(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        schema: SchemaLike | None = None,
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        """Write each record as a line of JSON. A worker holds a batch. See `write_text`.

        >>> ad.from_iterable([{"day": "mon", "n": 1}]).write_jsonl("events", partition_by="day")
        >>> ad.read_text("events/day=mon").collect()
        ['{"n":1}']
        """
        from adryad.storage.formats.jsonl_writing import JsonLinesOutput

        format = JsonLinesOutput(".jsonl" + archives.suffix_for(compression), captured_schema(schema))
        return self._write(path, format, **options)

    @action_method
    def write_csv(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        schema: SchemaLike | None = None,
        delimiter: str = ",",
        header: bool = True,
        guard_formulas: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        """Write each record's fields as a row. All parts have the same columns. See `write_text`.

        Text that a spreadsheet would run as a formula gets an apostrophe, which `read_csv` takes off again.
        A worker holds a batch.

        >>> ad.from_iterable([("be", 2)]).select(word=0, count=1).write_csv("counts")
        >>> ad.read_text("counts").collect()
        ['word,count', 'be,2']
        """
        from adryad.storage.formats.csv.writing import CsvOutput

        suffix = (".tsv" if one_character(delimiter) == "\t" else ".csv") + archives.suffix_for(compression)
        text, fields = TextFormat(encoding, errors), captured_schema(schema)
        format = CsvOutput(suffix, text, delimiter, header, guard_formulas, fields, schema is None)
        return self._write(path, format, **options)

    @action_method
    def write_parquet(
        self,
        path: PathLike,
        *,
        compression: str | None = "zstd",
        schema: SchemaLike | ArrowSchema | None = None,
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        """Write each record's fields as a row. All parts have the same schema. See `write_text`.

        Without `schema`, which may be pyarrow's, fields keep their source's types where the values fit them.
        A worker holds a row group, of up to about 32 MiB.

        >>> ad.from_iterable([{"year": 2024, "fare": 9.5}]).write_parquet("trips")
        >>> ad.read_parquet("trips").collect()
        [{'year': 2024, 'fare': 9.5}]
        """
        tabular.library("arrow")
        from adryad.storage.formats.parquet.writing import ParquetOutput

        if compression not in _PARQUET_CODECS:
            raise UsageError(f"Parquet's compression must be one of {_PARQUET_CODECS}, not {compression!r}")
        return self._write(path, ParquetOutput.of(compression or "none", schema), **options)

    @action_method
    def write_table(
        self, path: PathLike, *, replicas: int | None = None, **options: Unpack[TableOptions]
    ) -> Action[None]:
        """Write adryad's own format, which keeps exact types, partitioning and order. See `write_text`.

        With `replicas`, each partition stays on that many daemons' disks, and `path` gets only a manifest.
        A worker holds a batch.

        >>> ad.from_iterable([("a", {1}), ("b", b"2")]).write_table("pairs")
        >>> ad.read_table("pairs").collect()
        [('a', {1}), ('b', b'2')]
        """
        from adryad.storage.formats.table import TableOutput

        if "partition_by" in options:
            raise UsageError(
                "a table keeps the dataset's own partitions; use `hash_partition` before `write_table`"
            )
        if replicas is None:
            return self._write(path, TableOutput(), **options)
        return self._write(path, TableOutput(), replicas=whole_number(replicas, "`replicas`"), **options)
