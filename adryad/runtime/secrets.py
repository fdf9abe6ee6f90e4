"""Secret values, which travel to the workers but are left out of a saved failure."""

import os
import pickle
import re
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from adryad.runtime import process

MARK = b"\0a secret of adryad\0"  # Starts the bytes that stand for a `Secret` in a pickle.
NAME = re.compile(
    r"pass|pwd|secret|token(?!iz)|key(?!board|word)|cred|auth(?!or(?!i))|(?<![a-z])sig(?!nal)|signature|cookie"
    r"|dsn|conn(ection)?_?str|odbc_connect",
    re.IGNORECASE,
)

# In the script: the secrets that adryad has been given, which the user's own code may spell out too.
# Each with the variable that gives it to a replay, if there is a usual one, and what it is.
known: dict[str, tuple[str, str]] = {}


def note(text: str, what: str, variable: str = "") -> None:
    if not process.is_worker:
        known.setdefault(text, (variable, what))


@dataclass(frozen=True)
class Secret:
    """It is unpickled as its value or, from a saved failure, as a `Withheld`."""

    value: Any = field(repr=False)
    variable: str = ""  # From which a replay takes it.
    what: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        label = f"{self.variable}\0{self.what}\0".encode(errors="backslashreplace")
        return _opened, (MARK + label + pickle.dumps(self.value, 5),)


class Withheld(Struct, frozen=True):
    variable: str

    @property
    def text(self) -> str | None:
        return os.environ.get(self.variable)


def parts_of(sealed: bytes) -> tuple[str, str, bytes]:
    """The variable, what it is, and the pickled value."""
    variable, what, value = sealed.removeprefix(MARK).split(b"\0", 2)
    return os.fsdecode(variable), what.decode(), value


def emptied(variable: str) -> bytes:
    return MARK + os.fsencode(variable) + b"\0\0"


def _opened(sealed: bytes) -> Any:
    variable, _, value = parts_of(sealed)
    return pickle.loads(value) if value else Withheld(variable)
