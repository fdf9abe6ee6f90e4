"""The commands and their options, as `--help` describes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Option(NamedTuple):
    form: str | dict[str, Any]  # The name of its value, or keywords for `add_argument`.
    help: str


class Command(NamedTuple):
    summary: str
    details: str
    examples: tuple[str, ...]
    function: str  # In this package.
    options: str  # Its own, or those of `OPTIONS`.
    own: Mapping[str, Option] = {}


_FLAG: dict[str, Any] = {"action": "store_const", "const": True}
_SWITCH = {"action": "store_true"}
_ADDRESS = "HOST[:PORT]"

OPTIONS = {
    "workers": Option("N", "worker processes (default: one for each core that this process may use)"),
    "memory": Option(
        "SIZE", "memory for all workers together, such as 2GiB (default: 60%% of what this process may use)"
    ),
    "scratch": Option("DIR", "where intermediate and spilled records go (default: the temporary folder)"),
    "data": Option(
        "DIR", "where tables written with replicas= are kept (default: ~/.local/share/adryad/HOST)"
    ),
    "daemons": Option("N", "share the workers among this many daemon processes, as a cluster would"),
    "gpus": Option(
        "N", "GPUs for steps that ask for them: a number, or a list such as 0,2 (default: those found)"
    ),
    "checkpoint": Option(
        "DIR", "keep finished work here, so that the same command resumes after a kill or a failure"
    ),
    "report": Option("FILE.html", "write a page that shows where the time went, and what to change"),
    "profile": Option(_FLAG, "show the hottest lines of your code, in the report if there is one"),
    "debug": Option(
        _FLAG, "run everything in this process, where breakpoint() works, and open pdb on an error"
    ),
    "dashboard": Option(_FLAG, "serve a live page of the jobs while the script runs, and print its address"),
    "dashboard-at": Option(
        {"metavar": _ADDRESS, "dest": "dashboard"},
        "serve the dashboard at this address, or `off` for none (default: a free port of 127.0.0.1)",
    ),
    "stats": Option("FILE", "write each job's figures to this JSON file"),
    "quiet": Option(_FLAG, "say nothing but errors"),
    "no-optimize": Option(_FLAG | {"const": False, "dest": "optimize"}, "run queries as they are written"),
    "columnar": Option(
        "yes|no", "run expressions on DuckDB always, or never (default: on large inputs, if it is installed)"
    ),
    "manager": Option(_ADDRESS, "the cluster's manager (default: 127.0.0.1:7470)"),
}

_FOR_JOBS = "checkpoint stats report profile quiet no-optimize columnar"
_SCRIPT = (
    "Options go before the script; what follows it is the script's own. The exit status is the script's: "
    "1 for a failed job, 130 for Ctrl-C."
)
_TOKEN = "It needs the cluster's token: ADRYAD_TOKEN, or a copy of the manager's ~/.config/adryad/token."
_VARIABLES = "An option that is left out is read from the environment, as ADRYAD_QUIET=1 for --quiet."
_OTHER_VARIABLES = "The variable for --no-optimize is ADRYAD_OPTIMIZE=0."
_MANAGER_VARIABLE = "Without --manager, it reads ADRYAD_MANAGER."

COMMANDS = {
    "local": Command(
        "run a script, and its jobs on this machine",
        f"{_SCRIPT} {_VARIABLES} {_OTHER_VARIABLES}",
        ("job.py", "--workers 4 --memory 2GiB --report report.html job.py input.txt"),
        "script:local",
        f"workers memory scratch data gpus daemons dashboard dashboard-at debug {_FOR_JOBS}",
    ),
    "submit": Command(
        "run a script here, and its jobs on a cluster",
        f"{_TOKEN} {_SCRIPT} {_VARIABLES} {_OTHER_VARIABLES}",
        ("--manager 10.0.0.5 job.py /shared/input.txt",),
        "script:submit",
        f"manager {_FOR_JOBS}",
    ),
    "manager": Command(
        "run a cluster's manager",
        "It gives the work of `adryad submit` to each `adryad daemon` that joins it, until Ctrl-C. Both need "
        "its token, with which anyone can run code on the cluster. That is ADRYAD_TOKEN, or else "
        f"~/.config/adryad/token, which it writes if there is none. {_VARIABLES}",
        ("--listen 10.0.0.5 --state /var/lib/adryad",),
        "manager:manager",
        "listen state patience dashboard-at quiet",
        {
            "listen": Option(_ADDRESS, "where to listen (default: 127.0.0.1:7470, for this machine only)"),
            "state": Option(
                "DIR", "keep a journal here, so that jobs outlive a restart of the manager (default: none)"
            ),
            "patience": Option(
                "SECONDS", "how long a daemon may be silent before it counts as lost (default: 10)"
            ),
        },
    ),
    "daemon": Command(
        "offer this machine's cores to a manager",
        f"Run one on each machine, before or after the manager. {_TOKEN} SIGTERM lets it finish its work and "
        f"hand over its files; Ctrl-C ends it at once. {_VARIABLES}",
        ("--join 10.0.0.5", "--join 10.0.0.5 --workers 8 --scratch /mnt/fast"),
        "daemon:daemon",
        "join listen rack workers memory scratch data gpus give-up status-file quiet",
        {
            "join": Option(_ADDRESS, "the manager to work for (default: 127.0.0.1:7470)"),
            "listen": Option(
                _ADDRESS,
                "where other daemons and scripts fetch its records (default: a free port of the address from "
                "which it reaches the manager)",
            ),
            "rack": Option(
                "NAME", "daemons in one rack are taken to be near each other (default: this host's name)"
            ),
            "give-up": Option("SECONDS", "end after so long without a manager (default: wait for ever)"),
            "status-file": Option(
                "FILE", "keep its state here as JSON, for whatever has started it (default: none)"
            ),
        },
    ),
    "status": Command(
        "show a cluster's daemons and jobs",
        f"{_TOKEN} {_MANAGER_VARIABLE}",
        ("--manager 10.0.0.5", "--manager 10.0.0.5 --stack 3f2a"),
        "control:status",
        "manager stack json",
        {
            "stack": Option("JOB", "show the lines that this job's longest-running vertices have reached"),
            "json": Option(_SWITCH, "print the daemons and jobs as JSON"),
        },
    ),
    "cancel": Command(
        "stop a job on a cluster",
        f"Its script gets `ad.JobFailed`. {_TOKEN} {_MANAGER_VARIABLE}",
        ("--manager 10.0.0.5 3f2a",),
        "control:cancel",
        "manager",
    ),
    "replay": Command(
        "run the failed part of a job again here, on its saved input",
        "What it writes is not kept. The exit status is 1 if it fails again. Replay only files that you "
        "trust: they hold code.",
        ("--pdb ~/.local/state/adryad/failures/20250301-120000-3f2a9c.failure",),
        "replay:replay",
        "pdb profile",
        {
            "pdb": Option(_SWITCH, "stop in the debugger at the error"),
            "profile": Option(_SWITCH, "show where its time goes"),
        },
    ),
}

_LAUNCH = (
    "With a script, it runs that here and its jobs there, and then ends the daemons. Without one, they stay "
    "until Ctrl-C, and it prints the `adryad submit` command that uses them. Options go first; what follows "
    "the script is the script's own."
)
_LAUNCH_OPTIONS = {
    "manager": Option(_ADDRESS, "a running manager for the daemons to join (default: start one here)"),
    "listen": Option(
        _ADDRESS, "where the manager that starts here listens (default: a free port that the daemons reach)"
    ),
    "give-up": Option("SECONDS", "a daemon ends after so long without its manager (default: 60)"),
}
LAUNCHERS = {
    "slurm": Command(
        "submit daemons as Slurm jobs",
        f"Run it where `sbatch` works. {_LAUNCH}",
        ("--daemons 8 --cores 16 --memory 64GiB --time 120 job.py",),
        "launching:slurm",
        f"daemons cores memory time partition sbatch manager listen give-up {_FOR_JOBS}",
        _LAUNCH_OPTIONS
        | {
            "daemons": Option({"metavar": "N", "type": int}, "Slurm jobs to keep running (default: 1)"),
            "cores": Option({"metavar": "N", "type": int}, "cores for each daemon (default: Slurm's)"),
            "memory": Option("SIZE", "memory for each daemon, such as 64GiB (default: Slurm's)"),
            "time": Option(
                "MINUTES",
                "each Slurm job's limit, also as 2:30:00; another takes over before that (default: Slurm's)",
            ),
            "partition": Option("NAME", "the partition to submit to (default: Slurm's)"),
            "sbatch": Option("WORDS", "more options for sbatch, as in --sbatch='--account=lab --gpus=1'"),
        },
    ),
    "dask": Command(
        "start a daemon beside each worker of a Dask cluster",
        f"Its scheduler and workers need the same adryad as this machine. {_LAUNCH}",
        ("tcp://head:8786 job.py",),
        "launching:dask",
        f"manager listen give-up {_FOR_JOBS}",
        _LAUNCH_OPTIONS,
    ),
}
