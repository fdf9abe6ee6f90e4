"""`adryad launch`: daemons on Slurm or beside Dask, for one script or until Ctrl-C."""

import os
import signal
from typing import Any

from adryad.cli import script
from adryad.client import choice, terminal
from adryad.errors import ClusterError, UsageError
from adryad.launch.dask_workers import on_dask
from adryad.launch.slurm import on_slurm
from adryad.settings import resolve
from adryad.wire import security

_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_FOR_JOBS = ("checkpoint", "stats", "report", "profile", "optimize", "columnar")


def slurm(options: dict[str, Any]) -> int:
    own = {name: options.pop(name) for name in ("daemons", "cores", "memory", "time", "partition", "sbatch")}
    return _launch(on_slurm(**{name: value for name, value in own.items() if value is not None}), options)


def dask(options: dict[str, Any]) -> int:
    return _launch(on_dask(options.pop("address")), options)


def _launch(block: choice.Block, options: dict[str, Any]) -> int:
    choice.usual_link = block.link
    if options["script"]:
        return script.local(options)
    if idle := [name.replace("optimize", "no-optimize") for name in _FOR_JOBS if options[name] is not None]:
        raise UsageError(f"--{idle[0]} is for a script; name one, or give that option to `adryad submit`")
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    choice.command_line.update(options)
    if not resolve(options).manager:
        os.environ[security.TOKEN_VARIABLE] = security.ensure_token()  # `adryad submit` will use it too.
    try:
        cluster = choice.current_cluster()
        terminal.say(
            "the daemons stay until Ctrl-C. To use them here, run\n"
            f"  adryad submit --manager {cluster.manager} job.py"
        )
        raise ClusterError(cluster.wait(cluster.until_given_up()))
    except KeyboardInterrupt:
        return 0
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        choice.close_all()
