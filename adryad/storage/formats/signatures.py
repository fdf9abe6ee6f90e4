"""Magic numbers of binary files, so that a reader of text can say what it was given."""

import re
from functools import cache

_WORKBOOK = "save each sheet as CSV, or load it with `pandas.read_excel` and use `ad.from_pandas`"
_BYTES = "leave it out with a pattern, or get its bytes with `ad.read_files`"
_UNPACK = "unpack it first"

# Each needs more than a line of text would start with by chance. The first that fits is the one.
_HOLDING_RECORDS = (
    (rb"PK\x03\x04.*(?:xl/|opendocument\.spreadsheet)", "a spreadsheet workbook", _WORKBOOK),
    (rb"PK\x03\x04.*(?:word/|ppt/|opendocument\.)", "an office document", _BYTES),
    (rb"PK\x03\x04.*\[Content_Types]\.xml|\xd0\xcf\x11\xe0", "an Excel workbook or the like", _WORKBOOK),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive", "end its name with .zip"),
    (rb".{257}ustar(?:\x0000|  \x00)", "a tar archive", "end its name with .tar, or .tar.gz and so on"),
    (rb"\x1f\x8b\x08", "compressed with gzip", "add .gz to its name"),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", "add .bz2 to its name"),
    (rb"\xfd7zXZ\x00", "compressed with xz", "add .xz to its name"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", "add .zst to its name"),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"PAR1\x15", "a Parquet file", "use `ad.read_parquet`"),
    (rb"ADRYADT\x01", "a part of a table", "use `ad.read_table`"),
    (rb"SQLite format 3\x00", "an SQLite database", "use `ad.read_sql`"),
    (rb"ARROW1\x00\x00", "an Arrow file", "load it with pyarrow, and use `ad.from_arrow`"),
    (rb"Obj\x01", "an Avro file", _BYTES),
    (rb"\x89HDF\r\n", "an HDF5 file", _BYTES),
    (rb"\x93NUMPY", "a NumPy file", _BYTES),
)
_OTHERS = (
    (rb"%PDF-\d\.\d\s+%[\x80-\xff]", "a PDF document", _BYTES),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.[\x00-\x08]|II\*\x00|MM\x00\*", "an image", _BYTES),
    (rb"\x80[\x04\x05]\x95", "a pickle", _BYTES),
)
_KINDS = _HOLDING_RECORDS + _OTHERS


@cache
def _any_kind() -> re.Pattern[bytes]:
    return re.compile(b"|".join(b"(%b)" % pattern for pattern, _, _ in _KINDS), re.DOTALL)


def why_not_text(head: bytes, strict: bool) -> str | None:
    """What a file that starts so is, and the cure. Unless `strict`, only if it has records of its own."""
    head = head[:4096]
    found = None if head.isascii() and b"\0" not in head else _any_kind().match(head)
    if not (found and found.lastindex) or (found.lastindex > len(_HOLDING_RECORDS) and not strict):
        return None
    _, what, cure = _KINDS[found.lastindex - 1]
    return f"it is {what}, not text; {cure}"
