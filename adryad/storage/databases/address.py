"""Database URLs and connections, with passwords kept out of every message."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from adryad.errors import AdryadError, DataError, InputNotFound, UsageError
from adryad.runtime import secrets

LOCK_SECONDS = 60  # How long to wait for another writer of an SQLite file.
_EXAMPLE = "such as 'sqlite:///shop.db' or 'postgresql+psycopg://user:password@host/shop'"

TableName = str | tuple[str, str]


def _parsed(given: Any) -> Any:
    try:
        import sqlalchemy
    except ImportError:
        raise UsageError("this needs SQLAlchemy: install it, or adryad's extra [sql]") from None
    try:
        url = sqlalchemy.make_url(given)
    except sqlalchemy.exc.ArgumentError, ValueError:
        url = None
    if url is None:
        raise UsageError(
            f"a database is given by its URL, {_EXAMPLE}; this {type(given).__name__} is not one"
        )
    # The rest of such a password would pass for the host, and be shown.
    if url.password and "@" in f"{url.host}{url.database}{list(url.query)}":
        raise UsageError("the database's URL has a second '@'; in a password, write it as %40")
    return url


@lru_cache(maxsize=32)
def _engine(url: Any) -> Any:
    """SQLAlchemy's engine for a URL. It pools no connections, and keeps only what it learns of the server."""
    import sqlalchemy

    is_sqlite = url.get_backend_name() == "sqlite"
    options = {"timeout": LOCK_SECONDS} if is_sqlite and "timeout" not in url.query else {}
    return sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, hide_parameters=True, connect_args=options
    )


def _variable_for(option: str) -> str:
    """The environment variable from which a replay takes a secret option."""
    return f"ADRYAD_DATABASE_{option.upper() or 'PASSWORD'}"


class Database:
    """A database's URL, from which any process can connect to it."""

    def __init__(self, url: Any) -> None:
        self._url = _parsed(url)
        self.file: str | None = None
        if self._url.get_backend_name() == "sqlite":
            path = (self._url.database or "").removeprefix("file:" if "uri" in self._url.query else "")
            if path in ("", ":memory:") or self._url.query.get("mode") == "memory":
                raise UsageError("workers cannot share an SQLite database in memory; use 'sqlite:///shop.db'")
            self.file = os.path.abspath(path)
        for name, value in self._secrets().items():
            for text in (value,) if isinstance(value, str) else value:
                secrets.note(text, f"the {name or 'password'} of {self}", _variable_for(name))

    def _secrets(self) -> dict[str, Any]:
        """The URL's secret options and, under no name, its password."""
        found = {name: value for name, value in self._url.query.items() if secrets.NAME.search(name)}
        return found | ({"": str(self._url.password)} if self._url.password else {})

    def __getstate__(self) -> dict[str, Any]:
        url, found = self._url, self._secrets()
        sealed = {
            name: secrets.Secret(value, _variable_for(name), f"the {name or 'password'} of {self}")
            for name, value in found.items()
        }
        return vars(self) | {"_url": (url._replace(password=None).difference_update_query(found), sealed)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        url, found = state["_url"]
        for name, value in found.items():
            if isinstance(value, secrets.Withheld):
                value = value.text
                if not name and value and "://" in value:  # The script had the whole URL from that variable.
                    value = _parsed(value).password
            if value is not None:
                url = url.update_query_dict({name: value}) if name else url.set(password=value)
        vars(self).update(state, _url=url)

    def __repr__(self) -> str:
        url = self._url
        server = f"{url.host or ''}{f':{url.port}' if url.port else ''}"
        return f"{url.drivername}://{server}/{url.database or ''}"

    def as_fingerprinted(self) -> object:
        return self.file or repr(self)

    def _without_secrets(self, text: str) -> str:
        options = self._url.normalized_query
        found = [each for name in options if secrets.NAME.search(name) for each in options[name]]
        found += [each for text in found for each in re.findall(r"(?i)pwd=\{?([^;}]+)", text)]
        for secret in filter(None, [*found, str(self._url.password or "")]):
            for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
                text = text.replace(spelling, "***")
        return text

    def _opened(self, writes: bool) -> Any:
        url = self._url
        if self.file:
            if not writes and not os.path.isfile(self.file):
                raise InputNotFound(f"there is no SQLite file {self.file}; check the path after 'sqlite:///'")
            # "rw" makes no file. Unlike "ro", it can roll back what a killed writer has left.
            mode = {"mode": url.query.get("mode", "rwc" if writes else "rw"), "uri": "true"}
            url = url.set(database=f"file:{quote(os.fsencode(self.file))}").update_query_dict(mode)
        return _engine(url).execution_options(postgresql_readonly=not writes).connect()

    @contextmanager
    def connected(self, doing: str, *, writes: bool = False, retried: bool = False) -> Iterator[Any]:
        """A connection, whose open transaction is rolled back at the end.

        With `retried`, a fault that may pass is raised as one that is worth another attempt.
        """
        from sqlalchemy import exc

        is_open = False
        try:
            with self._opened(writes) as connection:
                is_open = True
                yield connection
            return
        except AdryadError:
            raise
        except Exception as error:
            # COPY goes round SQLAlchemy, so the driver's errors come bare too.
            classes = {each.__name__ for each in type(error).__mro__}
            if is_open and not (isinstance(error, exc.SQLAlchemyError) or "DatabaseError" in classes):
                raise
            cause = getattr(error, "orig", None) or error
            said = " ".join(self._without_secrets(f"{type(cause).__name__}: {cause}").split())
            message = f"cannot {doing} {self} ({said:.600})"
            if isinstance(error, (ModuleNotFoundError, exc.NoSuchModuleError)):
                failure: Exception = UsageError(f"{message}; install its driver, or name another, {_EXAMPLE}")
            elif retried and classes & {"OperationalError", "InterfaceError"}:
                failure = ConnectionError(message)
            elif not is_open:
                failure = UsageError(f"{message}; check the URL, and that the database can be reached")
            else:
                failure = (DataError if classes & {"IntegrityError", "DataError"} else UsageError)(message)
        try:
            raise failure from None
        finally:
            failure.__context__ = None  # The driver's error may hold the password.


def checked_name(given: Any, taker: str) -> TableName:
    parts = given if isinstance(given, tuple) and len(given) == 2 else (given,)
    if not all(isinstance(each, str) and each.strip() and "\0" not in each for each in parts):
        raise UsageError(f"{taker} takes a table's name as text, or as (schema, name), not {given!r:.60}")
    name: TableName = given
    return name
