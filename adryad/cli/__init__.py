"""The `adryad` command."""

import argparse
import sys


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="adryad", description="Run Python jobs on every core.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    local = commands.add_parser(
        "local",
        help="run a script, and its jobs on this machine",
        description="Run a script as __main__, and its jobs on this machine's cores. The exit status is the "
        "script's: 1 for a failed job, 130 for Ctrl-C. Each option is also ADRYAD_<NAME> in the environment.",
        allow_abbrev=False,
    )
    add = local.add_argument
    add("--workers", metavar="N", help="worker processes (default: the cores that this process may use)")
    add(
        "--memory", metavar="SIZE", help="for all workers together, such as 2GiB (default: 60%% of the limit)"
    )
    add("--scratch", metavar="DIR", help="where intermediate files go (default: the temporary folder)")
    add("--stats", metavar="FILE", help="write each job's figures to this JSON file")
    add("--quiet", action="store_const", const=True, help="say nothing but errors")
    add("--no-optimize", dest="optimize", action="store_const", const=False, help="run queries as written")
    add("script", metavar="job.py", help="the script to run")
    add(
        "arguments", metavar="args", nargs=argparse.REMAINDER, help="passed on to the script"
    ).required = False
    return parser


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    if options.pop("version"):
        from importlib.metadata import version

        print(f"adryad {version('adryad')}")
    elif options.pop("command"):
        from adryad.cli.local import run_script

        script, arguments = options.pop("script"), options.pop("arguments")
        start = len(sys.argv) - len(arguments)
        if sys.argv[start - 2 : start] == [script, "--"]:  # argparse swallows this one.
            arguments.insert(0, "--")
        sys.exit(run_script(script, arguments, options))
    else:
        parser.error("name a command, as in `adryad local job.py`")
