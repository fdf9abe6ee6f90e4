"""`ad.read_csv` and the other functions that start a dataset from files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast, overload

from adryad.errors import UsageError
from adryad.query.api.arguments import field_names, one_character
from adryad.query.api.call_options import Quarantine, dead_letter_queue_of
from adryad.query.api.dataset import Dataset
from adryad.query.logical import files
from adryad.records import tabular
from adryad.settings import in_force, parse_size, whole_number
from adryad.storage.formats.interface import InputFormat
from adryad.storage.formats.schemas import Declared, SchemaLike
from adryad.storage.formats.text import TextFormat
from adryad.storage.formats.whole_files import WholeFiles
from adryad.storage.paths import Location, PathLike, Paths

if TYPE_CHECKING:
    from adryad.storage.formats.values.parsing import Spelling


class ReadOptions(TypedDict, total=False):
    split_size: int | str | None
    on_error: Quarantine | None
    storage_options: Mapping[str, Any] | None


def _read(
    path: Paths,
    format: InputFormat,
    with_path: bool,
    split_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: Quarantine | None = None,
    **unknown: Any,
) -> Dataset[Any]:
    if unknown:
        raise UsageError(f"`{format.name}` has no keyword `{next(iter(unknown))}`")
    size = None if split_size is None else parse_size(split_size, "`split_size`")
    location = Location.of(path, storage_options)
    return Dataset(
        files.ReadFiles(
            location=location,
            format=format,
            split_size=size,
            with_path=with_path,
            dead_letter_queue=dead_letter_queue_of(on_error),
        )
    )


def _columns(columns: Iterable[str] | None, schema: SchemaLike | None = None) -> tuple[str, ...] | None:
    if columns is not None and schema is not None:
        raise UsageError("a schema already picks its columns; pass `schema=` or `columns=`, not both")
    return None if columns is None else field_names(columns, "`columns`")


def _mark(given: Any, keyword: str, delimiter: str | None) -> str | None:
    is_mark = isinstance(given, str) and len(given) == 1 and given.isascii() and given.isprintable()
    if given not in (None, "auto") and (not is_mark or given in (delimiter or ",;|") + " "):
        raise UsageError(f"`{keyword}` must be None, or one ASCII sign that is no delimiter, not {given!r}")
    return cast("str | None", given)


def _spelling(decimal: str | None, date_order: str | None) -> Spelling:
    from adryad.storage.formats.values.parsing import Spelling

    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy", "ymd"):
        raise UsageError('`decimal` must be "." or ",", and `date_order` "dmy", "mdy" or "ymd"')
    return Spelling(decimal, date_order)


@overload
def read_text(
    path: Paths,
    *,
    encoding: str = ...,
    errors: str = ...,
    with_path: Literal[False] = ...,
    **options: Unpack[ReadOptions],
) -> Dataset[str]: ...
@overload
def read_text(
    path: Paths,
    *,
    encoding: str = ...,
    errors: str = ...,
    with_path: Literal[True],
    **options: Unpack[ReadOptions],
) -> Dataset[tuple[str, str]]: ...
def read_text(
    path: Paths,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_path: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset[Any]:
    """The lines of the files, without their ends. `with_path` gives (path, line). A worker holds a batch.

    For every reader, a path is a file, a folder, a pattern, a URL or a list of these, which each action
    lists and reads afresh. Large files are cut at `split_size`, and `on_error` takes an `ad.Quarantine`.

    >>> ad.from_iterable(["to be", "or not"]).write_text("books", compression="gzip")
    >>> ad.read_text("books/*.gz").collect()
    ['to be', 'or not']
    """
    return _read(path, TextFormat(encoding, errors), with_path, **options)


def read_jsonl(
    path: Paths,
    *,
    schema: SchemaLike | None = None,
    columns: Iterable[str] | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_path: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset[Any]:
    """The JSON value on each line. `schema`, a dataclass or a dict of types, picks fields and converts them.

    A worker holds a batch. See `read_text`.

    >>> from datetime import date
    >>> ad.from_iterable(['{"user": "ann", "day": "2024-02-29"}']).write_text("events")
    >>> ad.read_jsonl("events", schema={"day": date}).collect()
    [{'day': datetime.date(2024, 2, 29)}]
    """
    from adryad.storage.formats.jsonl import JsonLines

    format = JsonLines(
        TextFormat(encoding, errors),
        _columns(columns, schema),
        Declared.of(schema),
        _spelling(decimal, date_order),
    )
    return _read(path, format, with_path, **options)


def read_json(
    path: Paths,
    *,
    schema: SchemaLike | None = None,
    columns: Iterable[str] | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_path: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset[Any]:
    """The items of each file's JSON array. Any other document is one record.

    A worker holds a batch. See `read_jsonl`.

    >>> from pathlib import Path
    >>> _ = Path("users.json").write_text('[{"user": "ann"}, {"user": "bo"}]')
    >>> ad.read_json("users.json").collect()
    [{'user': 'ann'}, {'user': 'bo'}]
    """
    from adryad.storage.formats.json_documents import JsonDocuments

    text, spelling = TextFormat(encoding, errors), _spelling(decimal, date_order)
    format = JsonDocuments(text, _columns(columns, schema), Declared.of(schema), spelling)
    return _read(path, format, with_path, **options)


def read_csv(
    path: Paths,
    delimiter: str | None = None,
    header: bool | Sequence[str] = True,
    schema: SchemaLike | None = None,
    *,
    columns: Iterable[str] | None = None,
    skip_rows: int | None = None,
    quote: str | None = "auto",
    escape: str | None = "auto",
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_path: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset[Any]:
    r"""A dict of strings for each row. `schema`, a dataclass or dict of types, picks and converts columns.

    The delimiter, the quoting and any title above the header are found in each file. What is ambiguous is an
    error, which `delimiter`, `skip_rows` (lines above the table), `decimal` or `date_order` settles; or
    `quote=None` for a file with no quoting, or `escape="\\"` for Spark's. A worker holds a batch.
    See `read_text`.

    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("shop;price\nOslo;3\n")
    >>> ad.read_csv("sales.csv", schema={"shop": str, "price": int}).collect()
    [{'shop': 'Oslo', 'price': 3}]
    """
    from adryad.storage.formats.csv.reading import CsvFormat

    format = CsvFormat(
        TextFormat(encoding, errors),
        None if delimiter is None else one_character(delimiter),
        header if isinstance(header, bool) else field_names(header, "`header`, unless it is True or False,"),
        None if skip_rows is None else whole_number(skip_rows, "`skip_rows`", 0),
        _columns(columns, schema),
        Declared.of(schema),
        _spelling(decimal, date_order),
        _mark(quote, "quote", delimiter),
        _mark(escape, "escape", delimiter),
        in_force().quiet,
    )
    return _read(path, format, with_path, **options)


def read_parquet(
    path: Paths,
    *,
    schema: SchemaLike | None = None,
    columns: Iterable[str] | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    with_path: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset[Any]:
    """A dict for each row. Files are split by row group, and only `columns` are read. See `read_text`.

    A column that only other files have is `None`. `schema`, a dataclass or a dict of types, picks fields and
    converts them, those of folders too. A worker holds a batch, and a read buffer for each column.

    >>> ad.from_iterable([{"year": 2024, "fare": 9.5}]).write_parquet("trips")
    >>> ad.read_parquet("trips", columns=["fare"]).collect()
    [{'fare': 9.5}]
    """
    tabular.library("arrow")
    from adryad.storage.formats.parquet.reading import ParquetFormat

    format = ParquetFormat(_columns(columns, schema), Declared.of(schema), _spelling(decimal, date_order))
    return _read(path, format, with_path, **options)


def read_files(
    path: Paths, *, unpack: bool = False, **options: Unpack[ReadOptions]
) -> Dataset[tuple[str, bytes]]:
    """(path, bytes) for each file, which must fit in a worker's memory. See `read_text`.

    With `unpack=True`, a tar or zip archive gives its members in place of itself.

    >>> from pathlib import Path
    >>> _ = Path("dot.gif").write_bytes(b"GIF89a")
    >>> ad.read_files("*.gif").collect()
    [('...dot.gif', b'GIF89a')]
    """
    return _read(path, WholeFiles(unpack), False, **options)


def read_table(
    path: PathLike, *, types: Iterable[type] = (), storage_options: Mapping[str, Any] | None = None
) -> Dataset[Any]:
    """The records that `write_table` wrote, in the same partitions. A worker holds a batch.

    Nothing is imported for it: its classes must be loaded under their old names, or be given in `types`.

    >>> from collections import namedtuple
    >>> Visit = namedtuple("Visit", "user page")
    >>> ad.from_iterable([Visit("ann", "/")]).write_table("visits")
    >>> ad.read_table("visits", types=[Visit]).collect()
    [Visit(user='ann', page='/')]
    """
    return Dataset(files.ReadTable(location=Location.of([path], storage_options), types=tuple(types)))
