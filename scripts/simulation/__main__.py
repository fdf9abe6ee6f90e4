"""Run the manager's and daemons' cores under seeded faults. The exit status is 1 if a seed shows a bug."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from simulation import scale
from simulation.run import Report, run, run_all

MOST_BUGS_SHOWN = 30


def main() -> int:
    parser = argparse.ArgumentParser("scripts/simulate", description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, metavar="N", help="how many to run (300)")
    parser.add_argument("--start", type=int, default=0, metavar="S", help="the first of them (0)")
    parser.add_argument("--jobs", type=int, default=1, metavar="P", help="processes to use (1)")
    parser.add_argument("--seed", type=int, metavar="S", help="run only this one")
    parser.add_argument("-v", "--verbose", action="store_true", help="with --seed: trace every message")
    parser.add_argument(
        "--scale", type=float, metavar="X", help="instead, the papers' jobs at this share of their size"
    )
    options = parser.parse_args()
    if options.scale:
        scale.report(options.scale)
        return 0
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if options.verbose and options.seed is None:
        parser.error("-v traces one run; choose it with --seed")
    began, seeds = time.monotonic(), range(options.start, options.start + options.seeds)
    if options.seed is not None:
        total, seeds = run(options.seed, options.verbose), range(1)
    else:
        total, shares = Report(), [seeds[first :: options.jobs] for first in range(options.jobs)]
        with ProcessPoolExecutor(options.jobs) as pool:
            for report in pool.map(run_all, shares):
                total.add(report)
    for title, counts in ("Runs with", total.faults), ("Recoveries", total.tally), ("Jobs", total.outcomes):
        print(title)
        for name, count in sorted((+counts).items()):
            print(f"{count:10,}  {name}")
    for seed in sorted(total.bugs)[:MOST_BUGS_SHOWN]:
        print(f"seed {seed}: {total.bugs[seed]}")
    print(f"{len(seeds):,} seed(s) in {time.monotonic() - began:.0f} s; {len(total.bugs):,} with a bug")
    return bool(total.bugs)


if __name__ == "__main__":
    sys.exit(main())
