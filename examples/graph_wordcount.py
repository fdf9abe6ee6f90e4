"""Dryad's word count, drawn by hand: count, distribute, merge-sort, count.

adryad local examples/graph_wordcount.py FILE ...
"""

import asyncio
import sys
from collections import Counter

import adryad as ad


@ad.program
async def count_words(inputs, paths):
    counts = Counter()
    with open(paths[ad.context().index], encoding="utf-8") as lines:
        for line in lines:
            counts.update(line.split())
    yield ad.Batch(sorted(counts.items()))


@ad.program
async def merge_sort(inputs):
    async for batch in inputs.sorted(key=0).batches():
        yield ad.Batch(batch)


@ad.program
async def add_counts(inputs):
    """Equal words are side by side, so this holds one at a time."""
    last, total = None, 0
    async for word, count in inputs:
        if word != last and total:
            yield last, total
            total = 0
        last, total = word, total + count
    if total:
        yield last, total


def word_count(paths, reducers=3):
    mappers = (count_words.bind(paths=paths) | ad.distribute(0)) * len(paths)
    return mappers >> (merge_sort | add_counts) * reducers


if __name__ == "__main__":
    for word, count in sorted(asyncio.run(ad.run_graph(word_count(sys.argv[1:] or [__file__]))).records):
        print(count, word)
