"""The Dask launcher: a daemon beside each worker of a Dask cluster."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from adryad.client.choice import Block
from adryad.errors import ClusterError, UsageError
from adryad.launch.link import Launcher, block

CONNECT_SECONDS = 10
ANSWER_SECONDS = 5.0


def on_dask(client: Any, **options: Any) -> Block:
    """Run the actions in a `with` or `async with` block on the machines of a Dask client, cluster or address.

    Each worker, now or later, gets a daemon with its threads and a share of its memory limit. The block
    starts once the first has joined. The keywords are `ad.connect`'s, `give_up` and `listen`: without
    `manager`, one runs on this machine for as long as the block.

    >>> with ad.on_dask("tcp://scheduler:8786"):
    ...     ad.range(10).sum()
    45
    """
    # A cluster's own scheduler may know only its address inside the cluster.
    address = getattr(client, "scheduler_address", None)
    address = address or getattr(getattr(client, "scheduler", None), "address", client)
    if not isinstance(address, str):
        raise UsageError(
            f"`on_dask` takes an open client, a cluster or a scheduler's address, not {client!r}"
        )
    return block(lambda: _Dask(address, getattr(client, "security", None)), options)


class _Dask(Launcher):
    def __init__(self, address: str, security: Any) -> None:
        self._address, self._security = address, security
        self._name = f"adryad-{os.urandom(4).hex()}"
        self._client: Any = None
        self._lost: set[str] = set()  # The workers whose daemons are known to have ended.

    def own_host(self) -> str:
        """The address from which this machine reaches the scheduler."""
        parts = urlsplit(self._address if "://" in self._address else f"tcp://{self._address}")
        if parts.scheme == "inproc":
            return "127.0.0.1"
        try:
            with socket.create_connection((parts.hostname, parts.port or 8786), CONNECT_SECONDS) as probe:
                return str(probe.getsockname()[0])
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot reach Dask's scheduler at {self._address}: {error}") from None

    def start(self, words: list[str], token: str) -> None:
        try:
            from distributed import Client

            from adryad.launch.dask_plugin import Daemon, Janitor
        except ImportError:
            raise UsageError("this needs Dask's `distributed`: install adryad's extra [dask]") from None
        try:
            # One of its own, since the user's may be asynchronous, or be closed first.
            self._client = Client(
                self._address, security=self._security, set_as_default=False, timeout=CONNECT_SECONDS
            )
        except Exception as error:
            raise ClusterError(f"cannot reach Dask's scheduler at {self._address}: {error}") from None
        try:
            self._client.register_plugin(Janitor(self._name, self._client.id), name=self._name)
            with suppress(TimeoutError):
                self._ask_workers(self._client.register_plugin, Daemon(words, token), name=self._name)
        except Exception as error:
            raise ClusterError(
                f"Dask could not start the daemons ({type(error).__name__}: {error}). "
                "Its scheduler and workers need the same adryad as this machine"
            ) from None

    def _ask_workers(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Dask would wait for ever on one that is frozen or holds the GIL. The others go ahead."""

        async def ask() -> Any:
            return await method(*arguments, **keywords)  # On the client's loop, its methods are async.

        if self._client.status == "closed":
            raise ConnectionError("the connection was lost")
        return self._client.sync(ask, callback_timeout=ANSWER_SECONDS)

    def look(self) -> str:
        from adryad.launch.dask_plugin import condition

        try:
            found = self._ask_workers(self._client.run, condition, self._name, on_error="ignore")
        except TimeoutError:
            return "waiting for Dask's scheduler, or one of its workers, to answer"
        except Exception as error:
            raise ClusterError(f"Dask's scheduler at {self._address} has gone ({error})") from None
        failures = {
            worker: f"beside the worker {worker}, the daemon ended with status {status}:\n{said}"
            for worker, (status, said) in found.items()
            if status  # It ends with 0 when its worker is retired.
        }
        if found and all(status is not None for status, _ in found.values()) and failures:
            raise ClusterError(f"no daemon is left to run: {min(failures.values())}")
        for worker in failures.keys() - self._lost:
            self.say(failures[worker])
        self._lost = set(failures)
        for worker, (status, waiting) in sorted(found.items()):
            if status is None and waiting:
                return f"the daemon beside the worker {worker} is {waiting}"
        return "" if found else "waiting for the Dask cluster to get a worker"

    def stop(self) -> None:
        if self._client:
            with suppress(Exception):  # The daemons then end by themselves, for want of a manager.
                self._ask_workers(self._client.unregister_worker_plugin, self._name)
            self._client.close()
