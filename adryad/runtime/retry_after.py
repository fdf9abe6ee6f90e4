"""Reading the `Retry-After` header from the errors of HTTP clients, without importing any of them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_HEADERS_OF: tuple[Callable[[Any], Any], ...] = (
    lambda error: error.headers,  # aiohttp and urllib.
    lambda error: error.response.headers,  # httpx and requests.
    lambda error: error.response["ResponseMetadata"]["HTTPHeaders"],  # botocore.
)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked for, in this error or in one that it wraps."""
    for each in with_causes(error):
        for headers_of in _HEADERS_OF:
            with suppress(Exception):  # Another client's error, or a header that means nothing.
                return _seconds({name.lower(): value for name, value in headers_of(each).items()})
    return None


def with_causes(error: BaseException) -> Iterator[BaseException]:
    errors = [error]
    for each in errors:
        yield each
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        errors += [
            new for new in (cause, *members) if new is not None and all(new is not old for old in errors)
        ]


def _seconds(headers: dict[str, Any]) -> float:
    try:
        seconds = float(headers["retry-after"])
    except ValueError:
        now = datetime.now(UTC)
        with suppress(KeyError, ValueError):
            now = _time(headers["date"])  # The server's clock may not agree with this one.
        return max(0.0, (_time(headers["retry-after"]) - now).total_seconds())
    if not 0 <= seconds < math.inf:
        raise ValueError
    return seconds


def _time(text: str) -> datetime:
    from email.utils import parsedate_to_datetime

    time = parsedate_to_datetime(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
