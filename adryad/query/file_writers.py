"""The actions that write files, not yet run. `Dataset` has their descriptions."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypedDict, Unpack

from adryad.client import terminal
from adryad.client.choice import current_cluster
from adryad.errors import DataError, UsageError
from adryad.query import replicated
from adryad.query.actions import Action
from adryad.query.arguments import field_names, one_character
from adryad.query.operations import files
from adryad.query.plan import Node, node
from adryad.records import tabular
from adryad.records.batches import Records
from adryad.settings import in_force, whole_number
from adryad.storage import archives, commit
from adryad.storage.formats import OutputFormat
from adryad.storage.manifest import read_manifest
from adryad.storage.paths import Location, PathLike
from adryad.storage.places import Storage
from adryad.storage.schemas import SchemaLike, captured_schema, schema_of
from adryad.storage.text import TextFormat, TextOutput
from adryad.storage.writing import Destination, Draft

_PARQUET_CODECS = ("zstd", "snappy", "gzip", "brotli", "lz4", None)


class TableOptions(TypedDict, total=False):
    overwrite: bool
    storage_options: Mapping[str, Any] | None


class WriteOptions(TableOptions, total=False):
    partition_by: str | Iterable[str] | None


def _is_from_earlier_run(storage: Storage, target: str, checkpoint: str, run: str) -> bool:
    """The same command must be able to resume, past the outputs that it has written already."""
    with suppress(DataError, OSError, KeyError, TypeError, ValueError):
        name, writer = (read_manifest(storage, target) or {})["written_as"]["checkpoint"]
        return bool(name == checkpoint and writer != run)
    return False


class Writers:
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
        target, name = location.absolute(location.patterns[0]), f"{format.name}({location})"
        fields = () if partition_by is None else field_names(partition_by, "`partition_by`")

        def prepare(stack: ExitStack) -> tuple[Node, Callable[[Records], None]]:
            storage, cluster = location.storage.fresh(), current_cluster()
            checkpoint = cluster.checkpoint
            resumes = bool(
                checkpoint and _is_from_earlier_run(storage, target, checkpoint.name, checkpoint.run)
            )
            staging = commit.stage(storage, target, overwrite or resumes)
            stack.callback(staging.close)
            notes: dict[str, Any] = {"checkpoint": [checkpoint.name, checkpoint.run]} if checkpoint else {}

            def commit_with(drafts: list[Draft], schemas: list[Any]) -> None:
                replaced = replicated.name_at(storage, target) if overwrite or resumes else None
                staging.commit(drafts, format.suffix, format.notes(schemas) | notes)
                if replaced:
                    replicated.drop(cluster, replaced)

            if replicas:
                return replicated.prepare(
                    stack, cluster, self._plan, name, storage, replicas, notes, commit_with
                )

            def finish(drafts: list[Draft]) -> None:
                commit_with(drafts, [each.schema for each in drafts])
                if (guarded := sum(each.guarded for each in drafts)) and not in_force().quiet:
                    terminal.say(
                        f"{name} guarded {guarded:,} cell(s) with an apostrophe, so that a spreadsheet "
                        "will not run them as formulas; guard_formulas=False turns this off"
                    )

            to = Destination(storage, staging.drafts, format)
            return node(files.write, self._plan, name=name, to=to, partition_by=fields, notes=notes), finish

        return Action(prepare, target)

    def write_text(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        format = TextOutput(".txt" + archives.suffix_for(compression), TextFormat(encoding, errors))
        return self._write(path, format, **options)

    def write_jsonl(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        schema: SchemaLike | None = None,
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        from adryad.storage.jsonl import JsonLinesOutput

        format = JsonLinesOutput(".jsonl" + archives.suffix_for(compression), captured_schema(schema))
        return self._write(path, format, **options)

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
        from adryad.storage.csv_writing import CsvOutput

        suffix = (".tsv" if one_character(delimiter) == "\t" else ".csv") + archives.suffix_for(compression)
        text, fields = TextFormat(encoding, errors), captured_schema(schema)
        format = CsvOutput(suffix, text, delimiter, header, guard_formulas, fields, schema is None)
        return self._write(path, format, **options)

    def write_parquet(
        self,
        path: PathLike,
        *,
        compression: str | None = "zstd",
        schema: SchemaLike | None = None,
        **options: Unpack[WriteOptions],
    ) -> Action[None]:
        tabular.library("arrow")
        from adryad.storage.parquet_writing import ParquetOutput, arrow_type

        if compression not in _PARQUET_CODECS:
            raise UsageError(f"Parquet's compression must be one of {_PARQUET_CODECS}, not {compression!r}")
        for field in schema_of(schema).fields.values() if schema is not None else ():
            arrow_type(field.kind)
        return self._write(path, ParquetOutput(compression or "none", captured_schema(schema)), **options)

    def write_table(
        self, path: PathLike, *, replicas: int | None = None, **options: Unpack[TableOptions]
    ) -> Action[None]:
        from adryad.storage.table import TableOutput

        if "partition_by" in options:
            raise UsageError(
                "a table keeps the dataset's own partitions; use `hash_partition` before `write_table`"
            )
        if replicas is None:
            return self._write(path, TableOutput(), **options)
        return self._write(path, TableOutput(), replicas=whole_number(replicas, "`replicas`"), **options)
