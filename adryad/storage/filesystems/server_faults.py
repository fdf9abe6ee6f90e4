"""Retries for remote reads: tells a server's transient faults from its final answers."""

import errno
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from adryad.errors import AdryadError, DataError, ServerUnavailable
from adryad.runtime.retry_after import retry_after, with_causes
from adryad.storage.filesystems.urls import reason_without_secrets, without_secrets

FIRST_WAIT_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 4.0
PATIENCE_SECONDS = 15.0
TOLD_PATIENCE_SECONDS = 300.0  # For a server that says how long to wait.
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_STATUS_OF: tuple[Callable[[Any], Any], ...] = (
    lambda error: error.status,  # aiohttp.
    lambda error: error.response["ResponseMetadata"]["HTTPStatusCode"],  # botocore.
    lambda error: error.status_code,  # Azure.
    lambda error: type(error).__module__.startswith("gcsfs") and error.code,
)
_jitter = random.Random()


def status_of(error: BaseException) -> int | None:
    """The HTTP status in this error, or in one that it wraps."""
    for each in with_causes(error):
        for read in _STATUS_OF:
            with suppress(Exception):  # Another client's error.
                if (status := read(each)) >= 400:
                    return int(status)
    return None


def _is_passing(error: Exception, has_answered: bool) -> bool:
    if status := status_of(error):
        return status in _PASSING_STATUSES
    import aiohttp

    for each in with_causes(error):
        if isinstance(each, (aiohttp.ClientConnectorError, ConnectionRefusedError)):
            return has_answered and not isinstance(each, aiohttp.ClientSSLError)
        if isinstance(
            each, (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, ConnectionError, TimeoutError)
        ):
            return True
    return False


def with_retries[T](url: str, ask: Callable[[], T], *, has_answered: bool = True) -> T:
    """Calls `ask`, with backoff. A refused connection is final unless the server `has_answered`."""
    since, backoff, told_seconds = None, FIRST_WAIT_SECONDS, 0.0
    while True:
        try:
            return ask()
        except AdryadError:
            raise
        except Exception as error:
            if not _is_passing(error, has_answered):
                raise
            told, why = retry_after(error) or 0.0, reason_without_secrets(error.__cause__ or error, url)
        since = since or time.monotonic()
        waited = time.monotonic() - since
        if told and waited + told > TOLD_PATIENCE_SECONDS:  # Another attempt would ask too soon.
            raise DataError(
                f"the server of {without_secrets(url)} asks for a wait of {told:.0f} s "
                f"({why}); run the job again later"
            )
        if waited - told_seconds >= PATIENCE_SECONDS:
            raise ServerUnavailable(
                f"the server of {without_secrets(url)} still fails after {waited:.0f} s "
                f"({why}); run the job again when it is back"
            )
        time.sleep(max(told, backoff * _jitter.uniform(0.5, 1)))
        backoff, told_seconds = min(2 * backoff, LONGEST_WAIT_SECONDS), told_seconds + told


def fetch_with_retries[T](url: str, ask: Callable[[], T]) -> T:
    """Calls `ask` with retries. A final error gets an `errno`, so that no format takes it for damage."""
    try:
        return with_retries(url, ask)
    except AdryadError:
        raise
    except Exception as error:
        status, why = status_of(error), reason_without_secrets(error, url)
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, why) from None
        if isinstance(error, PermissionError) or status in (401, 403):
            raise PermissionError(errno.EACCES, why) from None
        raise OSError(errno.EIO, why, without_secrets(url)) from None
