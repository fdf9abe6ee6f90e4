"""Redacts the secrets in a saved failure's code, and fills in a replay's own.

A secret in some text leaves a placeholder there, which names the variable of the environment that fills it.
"""

import io
import os
import pickle
import re
import sys
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote

from adryad.errors import UsageError
from adryad.records.pickling import editing
from adryad.runtime import environment, secrets
from adryad.storage.filesystems import urls

SHORTEST = 6  # Anything shorter turns up by chance.
LONG = 12  # Anything shorter must stand apart from other letters and digits.
_PLACEHOLDER = "__withheld_{}__"
_ORDINARY = re.compile(r"[A-Za-z_. ]{,19}|[^A-Za-z]{,19}|.{,7}|/.*")  # Words, numbers, dates and paths.
_OF_THE_TERMINAL = re.compile(r"LANG\w*|LC_\w+|\w*TERM\w*|TZ")
_PARAMETER = re.compile(r"[?&]([^=&]*)=([^&]+)")
_A_VARIABLE = "a variable of the script's environment"


class _Editor(ABC):
    _needles: list[bytes]  # Bytes with none of these need no change.

    @abstractmethod
    def text(self, text: str) -> str: ...

    def binary(self, data: bytes) -> bytes:
        """For bytes that a change of length would spoil."""
        return data

    def data(self, data: bytes) -> bytes:
        if not any(each in data for each in self._needles):
            return data
        with suppress(editing.NotPickles):
            return editing.edited(data, self.text, self.data)
        return self.binary(data) if b"\0" in data else os.fsencode(self.text(os.fsdecode(data)))

    def archive(self, archive: bytes) -> bytes:
        if not archive:
            return archive
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(packed, "w") as new:
            for name in old.namelist():
                new.writestr(zipfile.ZipInfo(name), self.data(old.read(name)), zipfile.ZIP_DEFLATED, 1)
        return packed.getvalue()


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")


def _whole(secret: str) -> str:
    return re.escape(secret) if len(secret) >= LONG else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"


def _given_as_arguments() -> Iterator[tuple[str, str]]:
    for word, following in pairwise([*map(str, sys.argv[1:]), ""]):
        option, equals, value = word.partition("=")
        if option.startswith("--") and secrets.NAME.search(option):
            yield value if equals else following, f"the script's {option}"


class Redactor(_Editor):
    """In the script, once the job has failed."""

    def __init__(self) -> None:
        self.withheld: dict[str, str] = {}  # What each variable stands for, in the order of first use.
        self._secrets = {text: ("", what) for text, what in _given_as_arguments() if not os.path.exists(text)}
        self._secrets |= secrets.known
        sure = set(self._secrets)
        self._logins: dict[str, str] = {}  # The variables that hold URLs, by their passwords.
        self._mentions: dict[str, list[bytes]] = {}
        for name, value in environment.variables_so_far():
            is_ours = environment.is_of_the_machine(name) or _OF_THE_TERMINAL.fullmatch(name)
            if secrets.NAME.search(name) and not (os.path.isabs(value) and os.path.exists(value)):
                self._secrets[value] = name, _A_VARIABLE
                sure.add(value)
            elif not is_ours and not _ORDINARY.fullmatch(value) and value not in sys.modules:
                self._secrets[value] = name, _A_VARIABLE
            if login := re.match(r"[\w+.-]+://[^/:]*:([^/]+)@", value):
                self._logins[unquote(login[1])] = name
            if not is_ours and len(spelled := os.fsencode(name)) < 256:
                in_pickle = pickle.SHORT_BINUNICODE + bytes([len(spelled)]) + spelled
                self._mentions[name] = [in_pickle, b'"%b"' % spelled, b"'%b'" % spelled]
        # There may be a signed query for each of many files, so those are looked up and not searched for.
        sought = [each for each in self._secrets if len(each) >= SHORTEST and not each.startswith("?")]
        sought.sort(key=len, reverse=True)
        self._sought = _any_of(map(_whole, sought))
        self._sure = {os.fsencode(each): each for each in sought if each in sure and not _is_word(each)}
        self._needles = [secrets.MARK, b"://", *map(os.fsencode, sought)]
        self._unnamed = 0

    def data(self, data: bytes) -> bytes:
        if data.startswith(secrets.MARK):
            return self._emptied(*secrets.parts_of(data))
        return super().data(data)

    def note_variables_named_in(self, code: bytes, archive: bytes) -> None:
        """The functions may read them as they run."""
        with zipfile.ZipFile(io.BytesIO(archive)) if archive else zipfile.ZipFile(io.BytesIO(), "w") as files:
            for data in (code, *(files.read(name) for name in files.namelist() if name.endswith(".py"))):
                for name, spellings in self._mentions.items():
                    if any(each in data for each in spellings):
                        self.withheld.setdefault(name, _A_VARIABLE)

    def _emptied(self, variable: str, what: str, pickled: bytes) -> bytes:
        """It is taken from the variable that the script had it from, if any."""
        value = None
        with suppress(Exception):
            value = variable and pickle.loads(pickled)
        if value and isinstance(value, str):
            source, kind = self._secrets.get(value, ("", ""))
            variable = (source if kind == _A_VARIABLE else self._logins.get(value)) or variable
        if variable:
            self.withheld.setdefault(variable, what)
        return secrets.emptied(variable)

    def text(self, text: str) -> str:
        text = self._sought.sub(lambda found: self._placeholder(found[0]), text)
        return urls.SECRET.sub(self._in_url, text) if "://" in text else text

    def _in_url(self, found: re.Match[str]) -> str:
        """Most queries in the user's own code are not secrets, and a template holds none."""
        part, is_query = found[0], found[0].startswith("?")
        values = [value for name, value in _PARAMETER.findall(part) if secrets.NAME.search(name)]
        is_filled = any(
            not re.search(r"[{$]|%s|__withheld_", each) for each in (values if is_query else [part])
        )
        if part not in self._secrets and not is_filled:
            return part
        self._secrets.setdefault(part, ("", "the query of a URL" if is_query else "the login in a URL"))
        return f"?{self._placeholder(part)}" if is_query else f"{self._placeholder(part)}@"

    def _placeholder(self, secret: str) -> str:
        variable, what = self._secrets[secret]
        if not variable:
            self._unnamed += 1
            variable, what = self._secrets[secret] = f"ADRYAD_SECRET_{self._unnamed}", what
        self.withheld.setdefault(variable, what)
        return _PLACEHOLDER.format(variable)

    def binary(self, data: bytes) -> bytes:
        for spelled, secret in self._sure.items():
            if spelled in data:
                variable, what = self._secrets[secret]
                raise UsageError(f"its data holds a secret ({variable or what}); try `adryad local --debug`")
        return data


def _is_word(text: str) -> bool:
    """Such as the `user_id` in KEY_COLUMN or the number in MAX_TOKENS, which records may well hold."""
    return len(text) < LONG and bool(re.fullmatch(r"[A-Za-z_. ]*|[0-9]*", text))


class Restorer(_Editor):
    """In a replay. A placeholder whose variable is not set stays as it is."""

    def __init__(self, variables: Iterable[str]) -> None:
        self._values = {
            _PLACEHOLDER.format(each): os.environ[each] for each in variables if each in os.environ
        }
        self._placeholders = _any_of(map(re.escape, self._values))
        self._needles = [b"__withheld_"] * bool(self._values)

    def text(self, text: str) -> str:
        return self._placeholders.sub(lambda found: self._values[found[0]], text)
