"""Log records' way from a worker to the script, whose own handlers then deal with them.

A module that adds a handler as it is imported does so in the script and again in each worker. Such twins
run only in the script. Handlers that the script lacks run in the worker.
"""

import logging
import pickle
from collections.abc import Callable, Iterator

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


def install(send: Callable[[bytes, str], None]) -> None:
    """In a worker: take over the step that gives a record to its handlers."""
    relay = _Relay(send)

    def call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        loggers = list(_reached_from(self))
        own = [
            handler
            for logger in loggers
            for handler in logger.handlers
            if handler is not relay and _identity(handler) not in handlers_of_script.get(logger.name, ())
        ]
        for handler in own:
            if record.levelno >= handler.level:
                handler.handle(record)
        if not own or any(logger.name in handlers_of_script for logger in loggers):
            relay.handle(record)

    logging.root.addHandler(relay)  # Or else `logging.info` would set up a handler of its own.
    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]


def replay(packed: bytes) -> None:
    record = logging.makeLogRecord(pickle.loads(packed))
    logging.getLogger(record.name).handle(record)
