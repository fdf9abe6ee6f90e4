"""Hive-style folders, such as `country=DE/year=2026`, which stand for fields of the records in them."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any
from urllib.parse import quote, unquote

from adryad.errors import DataError

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
LONGEST_NAME = 255

_PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": "true".__eq__,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


def type_name(value: Any) -> str:
    kinds = {
        "bool": bool,
        "int": Integral,
        "float": float,
        "str": str,
        "datetime": datetime.datetime,
        "date": datetime.date,
    }
    for name, kind in kinds.items():
        if isinstance(value, kind):
            return name
    raise DataError(
        f"cannot partition by {value!r:.60}: a folder's name holds text, a number, a flag or a date"
    )


def folder_for(names: Iterable[str], values: Iterable[Any]) -> str:
    """Every separator is escaped, so no value can lead out of its folder."""
    levels = []
    for name, value in zip(names, values, strict=True):
        text = (
            NO_VALUE
            if value is None
            else _escaped(str(value).lower() if isinstance(value, bool) else str(value))
        )
        levels.append(f"{_escaped(name)}={text}")
        if len(levels[-1]) > LONGEST_NAME:
            raise DataError(
                f"the value {value!r:.60} of {name!r} is too long for a folder's name; shorten it"
            )
    return "/".join(levels)


def _escaped(text: str) -> str:
    escaped = quote(text, safe="", errors="surrogatepass")
    return f"%{ord(text[0]):02X}{escaped[1:]}" if text.startswith(".") or text == NO_VALUE else escaped


def fields_of(folders: Iterable[str], types: Mapping[str, str]) -> dict[str, Any]:
    """Values stay text, unless adryad wrote them and noted their types."""
    fields = {}
    for name, equals, text in (folder.partition("=") for folder in folders):
        if name and equals:
            parse = _PARSERS.get(types.get(name := unquote(name), "str"), str)
            fields[name] = None if text == NO_VALUE else parse(unquote(text, errors="surrogatepass"))
    return fields
