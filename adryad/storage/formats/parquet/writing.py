"""Writing Parquet, through pyarrow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from adryad.errors import DataError, UsageError
from adryad.records.arrow_arrays import UNFIT
from adryad.records.arrow_datatypes import to_arrow
from adryad.records.arrow_tables import as_found, in_schema, unfit
from adryad.records.arrow_types import common_fields, parts_of, stored_fields
from adryad.records.arrow_values import has_part
from adryad.records.batches import BATCH_BYTES, Records
from adryad.records.fields import dict_columns
from adryad.runtime.attempt import current
from adryad.storage.formats.interface import OutputFormat, PartWriter
from adryad.storage.formats.parquet.files import ParquetFile
from adryad.storage.formats.schemas import Field, captured_schema, named_by, schema_of

ROW_GROUP_BYTES = 32 << 20


def _declared_type(name: str, declared: Field) -> Any:
    try:
        return to_arrow(declared.dtype, is_declared=True)
    except TypeError:
        raise UsageError(
            f"Parquet has no type for {declared.annotation!r}; give a pyarrow type for the field {name!r}"
        ) from None


@dataclass
class Columns:
    """A part's schema. Parts that are stored alike are equal."""

    stored: Any
    found: Any = field(compare=False)  # What the values need. It has the null type where they were all None.
    omitted: Sequence[str] = field(compare=False)


@dataclass(frozen=True)
class ParquetOutput(OutputFormat):
    compression: str
    schema: Any
    declared: Any = None  # The schema, as Arrow's.
    like: Any = None  # The types that the fields had at their source, as a schema.
    is_whole: bool = False  # Whether the records have just the fields of `like`.

    name = "write_parquet"
    suffix = ".parquet"
    rewrites = True

    @classmethod
    def of(cls, compression: str, schema: Any) -> Self:
        if schema is None:
            return cls(compression, None)
        if not isinstance(schema, pa.Schema):
            declared = pa.schema(
                {name: _declared_type(name, each) for name, each in schema_of(schema).fields.items()}
            )
            return cls(compression, captured_schema(schema), declared)
        if not 0 < len(schema) == len(set(schema.names)):
            raise UsageError(
                f"`schema` must have fields, each with a name of its own, not {schema.names!r:.200}"
            )
        return cls(compression, captured_schema(dict.fromkeys(schema.names, object)), schema)

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    @property
    def _guide(self) -> list[Any]:
        """The fields to write: the schema's, with the source's types where it leaves them open."""
        if self.declared is None:
            return list(self.like or ())
        like = parts_of(self.like or ())
        return [like.get(x.name, x) if x.type == pa.null() else x for x in self.declared]

    def _columns(self, found: Any, omitted: Sequence[str]) -> Columns:
        guide = [each for each in self._guide if each.name not in omitted]
        if self.declared is None:
            fields = stored_fields(found, guide, False) if len(found) or not self.is_whole else guide
            return Columns(pa.schema(fields), found, omitted)
        own, fields = parts_of(found), []
        for like in guide:
            needed, declared = (
                own.get(like.name, pa.field(like.name, pa.null())),
                self.declared.field(like.name),
            )
            try:
                is_open = declared.type == pa.null()
                (stored,) = stored_fields([needed], [like], not is_open)
                fields.append(declared.with_type(stored.type))
            except UNFIT as error:
                raise unfit(like.name, error, "Parquet") from None
        return Columns(pa.schema(fields, self.declared.metadata), found, omitted)

    def first_schema(self, omitted: Sequence[str]) -> Columns:
        return self._columns(pa.schema([]), omitted)

    def prepare(self, records: Records, schema: Columns) -> tuple[Any, Columns]:
        rows = named_by(self.schema, records)
        if not any(rows) and not (schema.found or self.declared):
            raise DataError("a record with no fields cannot be a row of Parquet; give it one")
        table = as_found(dict_columns(rows), self._guide, "Parquet")
        if table.schema != schema.found:
            wider = self._columns(self._common(schema.found, table.schema), schema.omitted)
            if empty := [x.name for x in wider.stored if has_part(x.type, pa.struct([]).equals)]:
                raise unfit(empty[0], "it holds only dicts with no keys", "Parquet")
            # The drafts that share this schema must not go on saying that a column has only None.
            schema = schema if wider == schema else wider
            schema.found = wider.found
        return in_schema(table, schema.stored, len(rows), "Parquet"), schema

    def _common(self, one: Any, other: Any) -> Any:
        if not one or not other or one == other:  # With no columns, there were no records.
            return one or other
        try:
            return pa.schema(common_fields(one, other, self._guide))
        except UNFIT as error:
            raise DataError(
                f"a column must hold one type ({error}); convert it, or use `write_table`"
            ) from None

    def unify(self, schemas: Sequence[Columns]) -> Columns:
        return self._columns(reduce(self._common, [each.found for each in schemas]), schemas[0].omitted)

    @contextmanager
    def part(self, file: BinaryIO, schema: Columns) -> Iterator[PartWriter]:
        held: list[Any] = []
        held_bytes, room = 0, min(ROW_GROUP_BYTES, current().memory // 4)

        def write(table: Any) -> None:
            nonlocal held_bytes
            held.append(table)
            if (held_bytes := held_bytes + table.nbytes) >= room:
                flush()

        def flush() -> None:
            nonlocal held_bytes
            if held:
                writer.write_table(pa.concat_tables(held))
            held.clear()
            held_bytes = 0

        with pq.ParquetWriter(
            file, schema.stored, compression=self.compression, write_page_checksum=True
        ) as writer:
            yield write
            flush()

    def reread(self, file: BinaryIO, schema: Columns, wider: Columns) -> Iterator[Any]:
        parquet = ParquetFile(file, "a draft of the output")
        for number in range(len(parquet.sizes)):
            for batch in parquet.batches(number, schema.stored.names, 1 << 16, 4 * BATCH_BYTES):
                yield in_schema(pa.table(batch.arrays), wider.stored, len(batch.rows), "Parquet")
