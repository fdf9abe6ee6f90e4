"""The command line of `scripts/chaos`, and its report."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from faults import kinds, trial
from faults.cluster import CLIENT, MANAGER
from faults.network import Loopback, Namespaces


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Sort and join on three daemons under faults, and compare with plain Python.",
    )
    add = parser.add_argument
    add("--runs", type=int, default=100, metavar="N", help="how many (default: %(default)s)")
    add("--seed", type=int, default=0, metavar="S", help="that of the first run; the next has S+1, and so on")
    add("--loopback", action="store_true", help="no namespaces and no cut links, so no need to be root")
    add("--keep", type=Path, metavar="DIR", help="copy the logs and the journal of each bad run here")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def _network(stack: ExitStack) -> Namespaces:
    try:
        if not shutil.which("nft"):
            raise FileNotFoundError("there is no `nft`")
        return Namespaces((MANAGER, CLIENT, *kinds.DAEMONS), stack)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"chaos: {error}. It needs root, iproute2 and nftables, or else --loopback")


def _run(seed: int, args: argparse.Namespace, faults: dict[str, kinds.Fault]) -> trial.Outcome:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="adryad-chaos-")))
        outcome = trial.run(seed, folder, Loopback() if args.loopback else _network(stack), faults)
        if outcome.problem and args.keep:
            shutil.copytree(folder, args.keep / str(seed), dirs_exist_ok=True)
    verdict = f"BAD: {outcome.problem}" if outcome.problem else "exact"
    print(f"seed {seed}, {outcome.job}, {outcome.seconds:.1f} s: {verdict} ({', '.join(outcome.struck)})")
    sys.stdout.flush()
    return outcome


def main() -> int:
    args, outcomes = _parse(), []
    faults = kinds.ON_ANY_NETWORK if args.loopback else kinds.IN_NAMESPACES
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        for seed in range(args.seed, args.seed + args.runs):
            outcomes.append(_run(seed, args, faults))
    except KeyboardInterrupt:
        print("interrupted")
    bad = sum(bool(each.problem) for each in outcomes)
    print(f"\nruns: {len(outcomes)}\nexact answers: {sum(each.exact for each in outcomes)}\nbad runs: {bad}")
    print(f"runs that repeated some vertex: {sum(each.extra_attempts > 0 for each in outcomes)}")
    print("faults that struck while a job ran:")
    struck = Counter(kind for each in outcomes for kind in each.struck)
    for kind in faults:
        print(f"  {kind}: {struck[kind]}")
    return 130 if len(outcomes) < args.runs else int(bad > 0)
