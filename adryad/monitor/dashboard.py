"""The dashboard's web server. It only reads, and only for those who have its key."""

import json
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from aiohttp import web

from adryad.manager.server import Server
from adryad.manager.status import daemons, status
from adryad.monitor import pages, views
from adryad.monitor.history import History
from adryad.monitor.metrics import Metrics
from adryad.wire.addresses import LOOPBACK, Address, is_everywhere
from adryad.wire.connection import bind
from adryad.wire.messages import JobEvent

KEY_VARIABLE = "ADRYAD_DASHBOARD_KEY"
BUSY_SHARE = 0.1  # Of the manager's time, at most, for drawing one job again.
MOST_DRAWN = 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Dashboard:
    def __init__(self, server: Server) -> None:
        self._server, self._history, self._metrics = server, History(), Metrics()
        self._key = os.environ.get(KEY_VARIABLE) or secrets.token_urlsafe(16)
        self._drawn: dict[int, tuple[int, float, str]] = {}  # By job: its version, how long it serves.
        server.subscribe(self._add)

    def _add(self, event: JobEvent) -> None:
        self._history.add(event)
        self._metrics.add(event)

    async def start(self, where: str) -> str:
        """Returns its address, with the key unless the user has chosen that."""
        sock = bind(Address.parse(where or LOOPBACK, "--dashboard-at", 0), "--dashboard-at")
        app = web.Application(middlewares=[self._guard])
        routes = {
            "/": self._page,
            "/cluster": self._cluster,
            "/jobs/{name:[0-9a-f]{14}}": self._job,
            "/metrics": self._figures,
        }
        app.add_routes([web.get(path, handler) for path, handler in routes.items()])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, sock).start()
        host, port = sock.getsockname()[:2]
        key = f"${KEY_VARIABLE}" if os.environ.get(KEY_VARIABLE) else quote(self._key)
        return f"http://{Address(socket.gethostname() if is_everywhere(host) else host, port)}/?key={key}"

    async def close(self) -> None:
        if hasattr(self, "_runner"):
            await self._runner.cleanup()

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        given = request.query.get("key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(ascii(given), ascii(self._key)):
            return web.Response(status=403, text="Open the address that adryad printed, with its key.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def _page(self, request: web.Request) -> web.Response:
        return web.Response(text=pages.page(), content_type="text/html")

    async def _cluster(self, request: web.Request) -> web.Response:
        return web.json_response(
            {
                "jobs": list(map(views.summary, self._history.jobs.values())),
                "daemons": list(map(views.daemon, daemons(self._server.core.state, with_lost=True))),
            }
        )

    async def _job(self, request: web.Request) -> web.Response:
        if not (job := self._history.jobs.get(int(request.match_info["name"], 16))):
            raise web.HTTPNotFound
        version, until, text = self._drawn.pop(job.number, (-1, 0.0, ""))
        if version != job.version and (began := time.monotonic()) >= until:
            version, text = job.version, json.dumps(views.detail(job))
            until = began + (time.monotonic() - began) / BUSY_SHARE
        self._drawn[job.number] = version, until, text
        if len(self._drawn) > MOST_DRAWN:
            del self._drawn[next(iter(self._drawn))]
        return web.json_response(text=text)

    async def _figures(self, request: web.Request) -> web.Response:
        body = self._metrics.text(status(self._server.core.state))
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
