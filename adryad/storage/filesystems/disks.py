"""A daemon's own disk: the folder, named by `--data`, where it keeps the partitions of tables."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

import xxhash

from adryad import platform

_NAME_FILE = "name"


def name_of(data: str) -> str:
    """A disk's name. Once it holds a table, the name is in the folder, and moves with it."""
    with suppress(OSError), open(f"{data}/{_NAME_FILE}", "rb") as file:
        if written := re.fullmatch(rb"([0-9a-f]{16})\s*", file.read(64)):
            return written[1].decode()
    return xxhash.xxh3_64_hexdigest(os.fsencode(f"{platform.lasting_host_name()}:{data}"))


def folder_for(data: str, table: str) -> str:
    name = name_of(data)
    os.makedirs(data, 0o700, exist_ok=True)
    with suppress(FileExistsError), open(f"{data}/{_NAME_FILE}", "x") as file:
        print(name, file=file)
    os.makedirs(folder := f"{data}/{table}", exist_ok=True)
    return folder


def is_name(text: object) -> bool:
    """Whether it could be a table's or a part's, and so names nothing outside the folder."""
    return isinstance(text, str) and bool(re.fullmatch(r"[0-9a-f]{16}(\.table)?", text))


def drop(data: str, table: str, keep: Sequence[str]) -> None:
    with suppress(OSError):
        if is_name(table):
            for name in set(os.listdir(f"{data}/{table}")).difference(keep):
                with suppress(FileNotFoundError):  # Daemons may share a folder.
                    os.remove(f"{data}/{table}/{name}")
            os.rmdir(f"{data}/{table}")
