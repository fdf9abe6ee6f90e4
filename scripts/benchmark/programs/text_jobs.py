"""The most used pair of words in real text, through each interface: python text_jobs.py FORM FOLDER."""

import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import Any


def word_pairs(line: str) -> Iterable[tuple[str, str]]:
    return pairwise(line.lower().split())


def pairs_in(path: Path) -> Iterable[tuple[str, str]]:
    with path.open(encoding="utf-8") as lines:
        yield from map(word_pairs, lines)


def python(folder: str) -> int:
    found = chain.from_iterable(map(pairs_in, Path(folder).iterdir()))
    return max(Counter(chain.from_iterable(found)).values())


def query(folder: str) -> Any:
    import adryad as ad

    return ad.read_text(folder).flat_map(word_pairs).count_by()


def blocking(folder: str) -> int:
    return int(query(folder).max(1))


async def awaited(folder: str) -> int:
    return int(await query(folder).later.max(1))


async def graph(folder: str) -> int:
    import adryad as ad

    paths = sorted(Path(folder).iterdir())

    @ad.program
    async def count(inputs: Any) -> AsyncIterator[Any]:
        yield ad.Batch(list(Counter(chain.from_iterable(pairs_in(paths[ad.context().index]))).items()))

    @ad.program
    async def add_up(inputs: Any) -> AsyncIterator[int]:
        totals: Counter[Any] = Counter()
        async for pair, times in inputs:
            totals[pair] += times
        yield max(totals.values(), default=0)

    return int(max((await ad.run_graph((count | ad.distribute(0)) * len(paths) >> add_up * 2)).records))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2]))
