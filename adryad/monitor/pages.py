"""The self-contained HTML page of the dashboard and the report."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

from adryad.monitor import views
from adryad.monitor.history import History
from adryad.wire.messages import DaemonStatus


@cache
def _part(name: str) -> str:
    return files("adryad.monitor").joinpath("page", name).read_text(encoding="utf-8")


def page(data: Any = None) -> str:
    """Without `data`, it asks the dashboard's server. Its policy lets no script run but its own."""
    script = _part("formats.js") + _part("charts.js") + _part("app.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fixed = (
        _part("index.html")
        .replace("@DIGEST@", digest)
        .replace("@STYLE@", _part("style.css"))
        .replace("@SCRIPT@", script)
    )
    return fixed.replace("@DATA@", json.dumps(data, default=str).replace("<", "\\u003c"))


def report(history: History, daemons: list[DaemonStatus], *, profile: bool) -> str:
    jobs = [views.detail(job, profile=profile) for job in history.jobs.values()]
    return page({"jobs": jobs, "daemons": list(map(views.daemon, daemons))})
