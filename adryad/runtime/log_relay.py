"""Forwards log records from a worker to the script, whose own handlers then deal with them.

A module that adds a handler as it is imported does so in the script and again in each worker. Such twins
run only in the script. Handlers that the script lacks run in the worker.
"""

import logging
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from adryad.introspection import printable

Handlers = dict[str, set[str]]  # For each logger that has some, what they are and where they write.

_PLAIN = (str, int, float, bool, type(None))

handlers_of_script: Handlers = {}


def _identity(handler: logging.Handler) -> str:
    place = getattr(handler, "baseFilename", None) or getattr(getattr(handler, "stream", None), "name", "")
    return f"{type(handler).__qualname__} {place}"


def handlers_of(loggers: list[logging.Logger]) -> Handlers:
    return {each.name: set(map(_identity, each.handlers)) for each in loggers if each.handlers}


def _reached_from(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    while logger:
        yield logger
        logger = logger.parent if logger.propagate else None


class _Relay(logging.Handler):
    def __init__(self, send: Callable[[bytes, str], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # Fills in `message` and `exc_text`.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            self._send(
                pickle.dumps({k: v if type(v) in _PLAIN else str(v) for k, v in fields.items()}),
                printable(f"{record.levelname} {record.name}: {record.message:.500}"),
            )
        except Exception:
            self.handleError(record)


class _Router(logging.Filter):
    """A logger's last filter. It gives each record to the right handlers itself, and so lets none pass."""

    def __init__(self, logger: logging.Logger, relay: _Relay) -> None:
        self._logger, self._relay = logger, relay

    def filter(self, record: logging.LogRecord) -> bool:
        loggers = list(_reached_from(self._logger))
        own = [
            handler
            for logger in loggers
            for handler in logger.handlers
            if handler is not self._relay
            and _identity(handler) not in handlers_of_script.get(logger.name, ())
        ]
        for handler in own:
            if record.levelno >= handler.level:
                handler.handle(record)
        if not own or any(logger.name in handlers_of_script for logger in loggers):
            self._relay.handle(record)
        return False


def install(send: Callable[[bytes, str], None]) -> None:
    """In a worker. Loggers appear at any time, so each gets its router when it makes a record."""
    relay, make = _Relay(send), logging.getLogRecordFactory()

    def make_record(*arguments: Any, **named: Any) -> logging.LogRecord:
        record = make(*arguments, **named)
        logger = logging.getLogger(record.name)
        if not (logger.filters and type(logger.filters[-1]) is _Router):
            others = [each for each in logger.filters if type(each) is not _Router]
            logger.filters = [*others, _Router(logger, relay)]
        return record

    logging.root.addHandler(relay)  # Or else `logging.info` would set up a handler of its own.
    logging.setLogRecordFactory(make_record)


def replay(packed: bytes) -> None:
    record = logging.makeLogRecord(pickle.loads(packed))
    logging.getLogger(record.name).handle(record)
