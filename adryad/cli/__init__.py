"""The `adryad` command."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import adryad
from adryad.errors import AdryadError, UsageError

_FLAG: dict[str, Any] = {"action": "store_const", "const": True}
_OPTIONS: dict[str, tuple[str | dict[str, Any], str]] = {
    "workers": ("N", "worker processes (default: the cores that this process may use)"),
    "memory": ("SIZE", "for all workers together, such as 2GiB (default: 60%% of the limit)"),
    "scratch": ("DIR", "where intermediate files go (default: the temporary folder)"),
    "data": (
        "DIR",
        "where tables written with replicas= are kept (default: adryad/HOST in the user's data folder)",
    ),
    "daemons": ("N", "share the workers among this many daemons, as a cluster would"),
    "gpus": ("N", "GPUs for steps that ask for them: a number, or a list such as 0,2 (default: those found)"),
    "checkpoint": (
        "DIR",
        "keep finished work here, so that the same command resumes after a kill or a failure",
    ),
    "report": ("FILE.html", "write a page that shows where the time went, and what to change"),
    "profile": (_FLAG, "show the hottest lines of your code, in the report if there is one"),
    "debug": (_FLAG, "run everything in this process, where breakpoint() works, and open pdb on an error"),
    "dashboard": (_FLAG, "serve the dashboard on this machine while the script runs"),
    "dashboard-at": (
        {"metavar": "HOST[:PORT]", "dest": "dashboard"},
        "where to serve the dashboard, or `off` (default: a free port of 127.0.0.1)",
    ),
    "stats": ("FILE", "write each job's figures to this JSON file"),
    "quiet": (_FLAG, "say nothing but errors"),
    "no-optimize": (_FLAG | {"const": False, "dest": "optimize"}, "run queries as written"),
    "columnar": (
        "yes|no",
        "run expressions on DuckDB always, or never (default: on large inputs, if installed)",
    ),
    "manager": ("HOST[:PORT]", "the cluster's manager (default: 127.0.0.1:7470)"),
    "join": ("HOST[:PORT]", "the manager to work for (default: 127.0.0.1:7470)"),
    "listen": (
        "HOST[:PORT]",
        "where to listen (default: a manager on 127.0.0.1:7470; a daemon on any free port of the "
        "address from which it reaches the manager)",
    ),
    "rack": ("NAME", "daemons in one rack are taken to be near each other"),
    "state": ("DIR", "keep a journal here, so that jobs outlive a restart of the manager"),
    "give-up": ("SECONDS", "end after so long without a manager (default: wait for ever)"),
    "patience": ("SECONDS", "how long a daemon may be silent before it counts as lost (default: 10)"),
}
_STATUSES = " The exit status is the script's: 1 for a failed job, 130 for Ctrl-C."
# What each does, more about it, the function that does it, and its options.
_COMMANDS = {
    "local": (
        "run a script, and its jobs on this machine",
        _STATUSES,
        "script:local",
        "workers memory scratch data gpus daemons checkpoint stats report profile dashboard "
        "dashboard-at debug quiet no-optimize columnar",
    ),
    "submit": (
        "run a script here, and its jobs on a cluster",
        _STATUSES,
        "script:submit",
        "manager checkpoint stats report profile quiet no-optimize columnar",
    ),
    "manager": (
        "run a cluster's manager",
        " The first one writes the cluster's token.",
        "services:manager",
        "listen state patience dashboard-at quiet",
    ),
    "daemon": (
        "offer this machine's cores to a manager",
        " SIGTERM lets it finish its work and hand over its files; SIGINT ends it at once.",
        "services:daemon",
        "join listen rack workers memory scratch data gpus give-up quiet",
    ),
    "status": ("show a cluster's daemons and jobs", "", "control:status", "manager"),
    "replay": (
        "run a failed vertex again here, on its saved input",
        " Replay only files that you trust: they hold code.",
        "replay:replay",
        "",
    ),
    "cancel": ("stop a job on a cluster", "", "control:cancel", "manager"),
}
_LAUNCH_OPTIONS = {
    "manager": ("HOST[:PORT]", "a running manager for the daemons to join (default: start one here)"),
    "listen": ("HOST[:PORT]", "where the manager that starts here listens (default: a free port)"),
    "give-up": ("SECONDS", "a daemon ends after so long without its manager (default: 60)"),
    "daemons": ({"metavar": "N", "type": int}, "how many jobs to keep running (default: 1)"),
    "cores": ({"metavar": "N", "type": int}, "for each daemon (default: Slurm's)"),
    "memory": ("SIZE", "for each daemon, such as 64GiB (default: Slurm's)"),
    "time": ("MINUTES", "each job's limit, also as 2:30:00; it is drained and replaced before that"),
    "partition": ("NAME", "Slurm's partition"),
    "sbatch": ("WORDS", "more options for sbatch, as in --sbatch='--account=lab --gpus=1'"),
}
_FOR_A_SCRIPT = "manager listen give-up checkpoint stats report profile quiet no-optimize columnar"
_SCHEDULERS = {
    "slurm": ("submit daemons as Slurm jobs", f"daemons cores memory time partition sbatch {_FOR_A_SCRIPT}"),
    "dask": ("start a daemon beside each worker of a Dask cluster", _FOR_A_SCRIPT),
}


def _add_options(add: Callable[..., Any], names: str, known: Mapping[str, Any]) -> None:
    for option in names.split():
        form, text = known[option]
        add(f"--{option}", help=text, **({"metavar": form} if isinstance(form, str) else form))


def _add_script(add: Callable[..., Any], **more: Any) -> None:
    add("script", metavar="job.py", help="the script to run, once, as __main__", **more)
    add(
        "arguments", metavar="args", nargs=argparse.REMAINDER, help="passed on to the script"
    ).required = False


def _add_launch(commands: Any) -> None:
    launch = commands.add_parser("launch", help="start daemons on Slurm or Dask")
    schedulers = launch.add_subparsers(required=True)
    for name, (summary, options) in _SCHEDULERS.items():
        description = (
            f"{summary[0].upper()}{summary[1:]}, until the script ends or, without one, until Ctrl-C."
        )
        parser = schedulers.add_parser(name, help=summary, description=description, allow_abbrev=False)
        parser.set_defaults(function=f"launching:{name}")
        _add_options(parser.add_argument, options, _OPTIONS | _LAUNCH_OPTIONS)
        if name == "dask":
            parser.add_argument("address", metavar="ADDRESS", help="its scheduler's, such as tcp://head:8786")
        _add_script(parser.add_argument, nargs="?")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adryad", description="Run Python jobs on every core, or on a cluster."
    )
    parser.add_argument("--version", action="version", version=f"adryad {adryad.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, (summary, more, function, options) in _COMMANDS.items():
        description = f"{summary.capitalize()}.{more} Each option is also ADRYAD_<NAME> in the environment."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        command.set_defaults(function=function)
        _add_options(add := command.add_argument, options, _OPTIONS)
        if name in ("local", "submit"):
            _add_script(add)
        elif name == "cancel":
            add("job", metavar="JOB", help="its name in `adryad status`, or the start of that")
        elif name == "replay":
            add("file", metavar="FILE", help="as named in the job's error")
            add("--pdb", action="store_true", help="stop in the debugger at the error")
            add("--profile", action="store_true", help="show where its time goes")
        elif name == "status":
            add("--stack", metavar="JOB", help="show where that job's longest-running vertices are")
            add("--json", action="store_true", help="print it as JSON")
    _add_launch(commands)
    return parser


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    if not (function := options.pop("function", None)):
        parser.error("name a command, as in `adryad local job.py`")
    if "script" in options:
        start = len(sys.argv) - len(options["arguments"])
        if sys.argv[start - 2 : start] == [options["script"], "--"]:  # argparse swallows this one.
            options["arguments"].insert(0, "--")
    try:
        sys.exit(resolve_name(f"adryad.cli.{function}")(options))
    except AdryadError as error:
        parser.exit(2 if isinstance(error, UsageError) else 1, f"adryad: {error}\n")
    except KeyboardInterrupt:
        sys.exit(130)
