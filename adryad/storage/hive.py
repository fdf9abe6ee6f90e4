"""Hive-style partitioning: folder names such as `country=DE/year=2026`, to and from field values."""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any
from urllib.parse import quote, unquote

from adryad import nanoseconds
from adryad.errors import DataError

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
LONGEST_NAME = 255
_SPECIAL = re.compile(r"[\x00-\x7f\ud800-\udfff]+")

_PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "decimal": Decimal,
    "bool": lambda text: bool(("false", "true").index(text.lower())),
    "date": datetime.date.fromisoformat,
    "datetime": nanoseconds.from_iso,
}


# Equal values of these types are spelt alike, which 0.0 and -0.0, or times in two zones, are not.
_ONE_SPELLING = {str, int, bool, datetime.date, type(None)}
_KINDS = (bool, int, float, Decimal, str, datetime.datetime, datetime.date)


def _plain(value: Any) -> Any:
    """What an enum's member, or a NumPy or pandas value, stands for."""
    if isinstance(value, Enum):
        return value.value
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    return value.item() if type(value).__module__ == "numpy" and not value.shape else value


def _spelled(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _type_name(name: str, value: Any) -> str:
    for kind in _KINDS:
        if isinstance(value, kind):
            return kind.__name__.lower()
    raise DataError(
        f"cannot partition by {name!r}, which is {value!r:.60}: "
        "a folder's name holds text, a number, a flag or a date"
    )


def one_type_each(types: Iterable[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, kind in sorted(types):
        if found.setdefault(name, kind) != kind:
            raise DataError(
                f"cannot partition by {name!r}, which is both {found[name]} and {kind}; convert it first"
            )
    return found


def folders_for(name: str, values: Sequence[Any], types: set[tuple[str, str]]) -> list[str]:
    """Each value's folder; its type is added to `types`. Separators are escaped, so none leads out."""

    def folder(value: Any) -> str:
        text = NO_VALUE
        if (value := _plain(value)) is not None:
            types.add((name, _type_name(name, value)))
            text = _escaped(_spelled(value))
        if len((level := f"{_escaped(name)}={text}").encode()) > LONGEST_NAME:
            raise DataError(
                f"the value {value!r:.60} of {name!r} is too long for a folder's name; shorten it"
            )
        return level

    kinds = set(map(type, values))
    if kinds <= _ONE_SPELLING and not {int, bool} <= kinds:
        folders = list(map({value: folder(value) for value in set(values)}.__getitem__, values))
    else:
        folders = list(map(folder, values))
    one_type_each(types)
    return folders


def as_others_read(folder: str) -> str:
    """The folder with each empty value written as no value, since Spark refuses an empty one."""
    return "/".join(level + NO_VALUE * level.endswith("=") for level in folder.split("/"))


def _escaped(text: str) -> str:
    # Spark reads each escape as one character, so those beyond ASCII stay as they are.
    escaped = _SPECIAL.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), text)
    return f"%{ord(text[0]):02X}{escaped[1:]}" if text.startswith(".") or text == NO_VALUE else escaped


def fields_of(folders: Iterable[str], types: Mapping[str, str]) -> dict[str, Any]:
    """The fields that folder names give. Values stay text, unless adryad wrote them and noted their types."""
    fields = {}
    for name, equals, text in (folder.partition("=") for folder in folders):
        if name and equals:
            parse = _PARSERS.get(types.get(name := unquote(name), "str"), str)
            fields[name] = None if text == NO_VALUE else parse(unquote(text, errors="surrogatepass"))
    return fields


def in_one_type(folders: Sequence[tuple[dict[str, Any], Collection[str]]]) -> list[dict[str, Any]]:
    """Each folder's fields, given with the names whose types were noted, so that a field has one type in all.

    That is the noted type if every value has it or reads as it, and else text.
    """
    made = [dict(fields) for fields, _ in folders]
    for name in {name for _, noted in folders for name in noted}:
        places = [place for place, fields in enumerate(made) if fields.get(name) is not None]
        noted = {_type_name(name, made[place][name]) for place in places if name in folders[place][1]}
        values = texts = [_spelled(made[place][name]) for place in places]
        if len(noted) == 1 or noted == {"int", "float"}:
            with suppress(ValueError, ArithmeticError):
                values = list(map(_PARSERS[min(noted)], texts))
        for place, value in zip(places, values, strict=True):
            made[place][name] = value
    return made
