"""Log records' way from a worker to the script, whose own handlers then deal with them."""

import logging
import pickle
from collections.abc import Callable

_PLAIN = (str, int, float, bool, type(None))


class RelayHandler(logging.Handler):
    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # Fills in `message` and `exc_text`.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            self._send(pickle.dumps({k: v if type(v) in _PLAIN else str(v) for k, v in fields.items()}))
        except Exception:
            self.handleError(record)


def replay(packed: bytes) -> None:
    record = logging.makeLogRecord(pickle.loads(packed))
    logging.getLogger(record.name).handle(record)
