"""The command line of `scripts/bench`. Standard library only, as it is read before anything is installed."""

import argparse
import math
import os
from pathlib import Path

from catalogue import ENGINES, WORKLOADS, Engine, engine_named

# Other benchmarks in this folder, which share only the virtual environment.
SUITES = (
    "channels",
    "loops",
    "files",
    "cluster",
    "refinement",
    "calls",
    "checkpoint",
    "monitoring",
    "expressions",
    "kmeans",
    "operators",
    "formats",
    "interfaces",
    "soak",
    "one_file",
)


def split_cache_folder(words: list[str]) -> tuple[Path, list[str]]:
    """Return the cache folder, and the words other than `--dir`."""
    known, rest = _cache_parser().parse_known_args(words)
    return known.dir, rest


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Time whole processes on the same jobs, and check every answer.",
        epilog=f"Other suites: scripts/bench {'|'.join(SUITES)} [args]",
        parents=[_cache_parser()],
        allow_abbrev=False,
    )
    parser.add_argument(
        "workloads",
        nargs="*",
        choices=WORKLOADS,
        metavar="WORKLOAD",
        help="any of %(choices)s (default: all)",
    )
    parser.add_argument(
        "--engines",
        type=_engines,
        default="adryad,python,spark,dask,polars,hand",
        metavar="A,B",
        help=f"any of {', '.join(ENGINES)}; adryad@256MiB sets adryad's --memory (default: %(default)s)",
    )
    parser.add_argument(
        "--scale",
        dest="scales",
        type=_scales,
        default="1",
        metavar="X,Y",
        help="input sizes: 1 is the usual, 3 GB for all workloads, and 4 the large; any positive number "
        "works, and several, such as 1,4, are compared (default: 1)",
    )
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="seed of the inputs (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run to this file")
    args = parser.parse_intermixed_args(words)

    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    if args.seed < 0:
        parser.error("--seed must not be negative")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json: cannot write a file at {args.json}")
    args.workloads = list(dict.fromkeys(args.workloads or WORKLOADS))
    return args


def _cache_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--dir",
        type=lambda text: Path(text).expanduser().resolve(),
        default=str(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "adryad-bench")),
        help="cache for the virtual environment and the inputs (default: %(default)s)",
    )
    return parser


def _engines(text: str) -> list[Engine]:
    try:
        return [engine_named(name) for name in dict.fromkeys(text.split(","))]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _scales(text: str) -> list[float]:
    try:
        scales = sorted({float(word) for word in text.split(",")})
    except ValueError:
        scales = []
    if not scales or not all(0 < scale < math.inf for scale in scales):
        raise argparse.ArgumentTypeError(f"expected positive numbers such as 1 or 1,4, not {text!r}")
    return scales
