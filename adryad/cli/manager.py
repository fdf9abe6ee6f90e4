"""`adryad manager`: runs a cluster's manager, with its journal and dashboard."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from typing import Any

import uvloop

from adryad.cli.services import prepare
from adryad.errors import ClusterError, reason
from adryad.manager.journal import Journal
from adryad.manager.server import Server
from adryad.settings import Settings
from adryad.wire import security
from adryad.wire.addresses import LOOPBACK, Address, is_everywhere, is_loopback
from adryad.wire.connection import bind


def manager(options: dict[str, Any]) -> int:
    if options["dashboard"] is None and not os.environ.get("ADRYAD_DASHBOARD"):
        options["dashboard"] = True
    uvloop.run(_manage(*prepare(options)))
    return 0


async def _manage(settings: Settings, say: Callable[[str], None]) -> None:
    sock = bind(Address.parse(settings.listen or LOOPBACK, "--listen"))
    credentials = security.credentials_from(security.ensure_token())
    server = Server(Journal(settings.state) if settings.state else None, say, settings.patience)
    stopped = asyncio.get_running_loop().create_future()
    for number in (signal.SIGTERM, signal.SIGINT):
        stopped.get_loop().add_signal_handler(number, stopped.cancel)
    await server.listen(sock, credentials, settings.patience)
    say(_how_to_join(Address(*sock.getsockname()[:2])))
    dashboard = None
    if settings.dashboard is not None:
        from adryad.monitor.dashboard import Dashboard

        say(f"the dashboard is at {await (dashboard := Dashboard(server)).start(settings.dashboard)}")
    if jobs := sum(not job.released for job in server.core.state.jobs.values()):
        say(f"recovered {jobs} job(s) from {settings.state}")
    await asyncio.wait([stopped, server.broken], return_when=asyncio.FIRST_COMPLETED)
    server.close()
    if dashboard:
        await dashboard.close()
    if server.broken.done() and (error := server.broken.exception()):
        if not isinstance(error, OSError):
            raise error
        raise ClusterError(
            f"cannot write the journal in {settings.state}: {reason(error)}. Mend that and start again; "
            "jobs will go on"
        )


def _how_to_join(address: Address) -> str:
    if is_loopback(address.host):
        return f"the manager is listening on {address}, for this machine only; `--listen` opens it to others"
    known_as = address._replace(host=socket.gethostname()) if is_everywhere(address.host) else address
    token = (
        f"set {security.TOKEN_VARIABLE} there as it is here"
        if os.environ.get(security.TOKEN_VARIABLE)
        else f"copy {security.token_path()} to the same place there"
    )
    return (
        f"the manager is listening on {address}. To add a machine, {token}, and run\n"
        f"  adryad daemon --join {known_as}"
    )
