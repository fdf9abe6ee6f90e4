"""The JSON file in which a daemon tells its launcher whether it has joined the manager, or is draining."""

import os

import msgspec


class Status(msgspec.Struct, frozen=True):
    joined: bool = False
    draining: bool = False
    waiting: str = ""  # Why it cannot reach the manager, in words for the user.


def write(path: str, status: Status) -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(msgspec.json.encode(status))
    os.replace(f"{path}.new", path)


def read(path: str | os.PathLike[str]) -> Status:
    """A daemon that has written nothing yet is starting."""
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=Status)
    except OSError, msgspec.DecodeError:
        return Status()
