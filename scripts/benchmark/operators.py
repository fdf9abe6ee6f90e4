"""Every operator on records of each shape, against plain Python and the peers, worst first.

All engines are warm, and make their records from numbers with the same function.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from programs.operator_jobs import JOBS
from programs.shapes import SHAPES, SMALL_TO_LARGE, SPREADS
from racing import call, race, seconds, table, times

import adryad as ad

FOR_EVERY_SHAPE = ("map, sum", "iteration", "group reduce", "map_groups", "sort", "join")
Source = Callable[[Callable[[int], Any], int], Any]


def sources(peers: list[str]) -> dict[str, Source]:
    found: dict[str, Source] = {
        "python": lambda make, count: map(make, range(count)),
        "adryad": lambda make, count: ad.range(count).map(make),
    }
    if "spark" in peers:
        from programs import spark_session

        (spark := spark_session.start().sparkContext).range(8).sum()
        found["spark"] = lambda make, count: spark.range(count, numSlices=2 * spark.defaultParallelism).map(
            make
        )
    if "dask" in peers:
        import dask.bag

        found["dask"] = lambda make, count: dask.bag.range(count, min(8, count)).map(make)
    return found


def run(engine: str, source: Source, job: str, shape_name: str, spread_name: str, count: int) -> Any:
    shape, spread = SHAPES[shape_name], SPREADS[spread_name]
    make, keys = shape.make, max(1, count // 4)
    records, others = source(lambda n: make(spread(n, keys), n), count), source(lambda n: make(n, n), keys)
    return getattr(JOBS[job], engine)(records, others, shape)


def cases(args: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    for job in args.jobs or JOBS:
        every = args.all or job in FOR_EVERY_SHAPE
        for shape in args.shapes or (SHAPES if every else ["tuples"]):
            varied = JOBS[job].is_keyed and (args.all or (every and shape == "tuples"))
            yield from ((job, shape, spread) for spread in args.keys or (SPREADS if varied else ["many"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench operators", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {'; '.join(JOBS)}")
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--keys", nargs="+", choices=SPREADS)
    parser.add_argument("--all", action="store_true", help="every job with every shape and spread of keys")
    parser.add_argument("--peers", nargs="*", choices=("spark", "dask"), default=["spark", "dask"])
    parser.add_argument("--repeat", type=int, default=1)
    args = parser.parse_args()
    engines, found = sources(args.peers), {}
    with ad.local(quiet=True):
        run("adryad", engines["adryad"], "sort", "arrays", "many", 1000)
        for case in cases(args):
            count = max(16, args.records // (SMALL_TO_LARGE if case[1] == "large" else 1))
            having = {name: source for name, source in engines.items() if getattr(JOBS[case[0]], name)}
            runners = {
                name: call(partial(run, name, source), *case, count) for name, source in having.items()
            }
            found[case] = race(", ".join(case), runners, args.repeat)
    rows = []
    for case, took in sorted(found.items(), key=lambda item: item[1]["python"] / item[1]["adryad"]):
        ours, plain = took.pop("adryad"), took.pop("python")
        rows.append(
            [
                *case,
                seconds(ours),
                seconds(plain),
                times(plain, ours),
                times(min(took.values(), default=None), ours),
            ]
        )
    table(
        ["Job", "Records", "Keys", "adryad", "Plain Python", "Speed-up over it", "Over the faster peer"], rows
    )


if __name__ == "__main__":
    main()
