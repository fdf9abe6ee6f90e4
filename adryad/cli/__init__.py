"""The `adryad` command."""

import argparse
import sys
import textwrap
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

import adryad
from adryad.cli.usage import COMMANDS, LAUNCHERS, OPTIONS, Command
from adryad.errors import AdryadError, UsageError


def _page(description: str, examples: Iterable[str]) -> dict[str, Any]:
    return {
        "description": textwrap.fill(description, 78, break_on_hyphens=False),
        "epilog": "\n  adryad ".join(["examples:", *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def _add_command(commands: Any, words: str, command: Command) -> Any:
    description = f"{command.summary[0].upper()}{command.summary[1:]}. {command.details}"
    page = _page(description, [f"{words} {each}" for each in command.examples])
    parser = commands.add_parser(words.split()[-1], help=command.summary, allow_abbrev=False, **page)
    parser.set_defaults(function=command.function)
    for name in command.options.split():
        form, text = command.own.get(name) or OPTIONS[name]
        parser.add_argument(f"--{name}", help=text, **({"metavar": form} if isinstance(form, str) else form))
    return parser


def _add_script(parser: argparse.ArgumentParser, **more: Any) -> None:
    parser.add_argument("script", metavar="job.py", help="the script to run, once, as __main__", **more)
    rest = parser.add_argument("arguments", metavar="args", nargs=argparse.REMAINDER, help="for the script")
    rest.required = False


def _add_launch(commands: Any) -> None:
    examples = [f"launch {name} {command.examples[0]}" for name, command in LAUNCHERS.items()]
    page = _page("Start daemons on Slurm or Dask, for one script or until Ctrl-C.", examples)
    launch = commands.add_parser("launch", help="start daemons on Slurm or Dask", **page)
    schedulers = launch.add_subparsers(required=True)
    for name, command in LAUNCHERS.items():
        parser = _add_command(schedulers, f"launch {name}", command)
        if name == "dask":
            parser.add_argument("address", metavar="ADDRESS", help="the address of Dask's scheduler")
        _add_script(parser, nargs="?")


def _parser() -> argparse.ArgumentParser:
    description = (
        "Run Python jobs on every core, or on a cluster. A job is a script that uses `import adryad`. "
        "A cluster is one manager, and a daemon on each machine. `adryad COMMAND --help` tells more."
    )
    examples = "local job.py", "submit --manager 10.0.0.5 job.py"
    parser = argparse.ArgumentParser(prog="adryad", **_page(description, examples))
    parser.add_argument("--version", action="version", version=f"adryad {adryad.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    added = {name: _add_command(commands, name, command) for name, command in COMMANDS.items()}
    _add_script(added["local"])
    _add_script(added["submit"])
    added["cancel"].add_argument("job", metavar="JOB", help="its name in `adryad status`, or the start of it")
    added["replay"].add_argument("file", metavar="FILE", help="the file that the job's error names")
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
