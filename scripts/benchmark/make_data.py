"""Write one input of the benchmark: python make_data.py NAME FOLDER SCALE SEED.

Raise `inputs.VERSION` with any change to what this writes, so that cached inputs are not reused.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

FILES = 8

Files = Iterator[Iterable[str]]


def scaled(count: int, scale: float) -> int:
    return max(2 * FILES, int(count * scale))


def random_words(rng: Generator, count: int) -> np.ndarray:
    letters = rng.integers(ord("a"), ord("z") + 1, (count, 10), dtype=np.uint8)
    lengths = rng.integers(2, 11, count)
    words = [row[:length].tobytes().decode() for row, length in zip(letters, lengths, strict=True)]
    return np.array(words, dtype=object)


def zipf(rng: Generator, choices: int, draws: int, skew: float = 1.0) -> np.ndarray:
    """Draw from range(choices), where k has weight 1 / (k + 1) ** skew."""
    cumulative = np.cumsum(1 / np.arange(1, choices + 1) ** skew)
    return np.searchsorted(cumulative, rng.random(draws) * cumulative[-1])


def phrases(rng: Generator, words: np.ndarray, count: int, length: int) -> Iterator[str]:
    return map(" ".join, words[zipf(rng, len(words), count * length)].reshape(count, length).tolist())


def edges(rng: Generator, nodes: int, count: int, skew: float) -> Files:
    lines = count // FILES
    for _ in range(FILES):
        sources = rng.integers(0, nodes, lines).tolist()
        targets = zipf(rng, nodes, lines, skew).tolist()
        yield (f"{source},{target}" for source, target in zip(sources, targets, strict=True))


def prose(rng: Generator, scale: float) -> Files:
    words = random_words(rng, 200_000)
    for _ in range(FILES):
        yield phrases(rng, words, scaled(4_000_000, scale) // FILES, 12)


def queries(rng: Generator, scale: float) -> Files:
    lines = scaled(10_000_000, scale) // FILES
    words = random_words(rng, 3_000)
    for _ in range(FILES):
        rows = zip(phrases(rng, words, lines, 2), rng.integers(0, 1_000_000, lines).tolist(), strict=True)
        yield (f"{time}\t{user}\t{query}" for time, (query, user) in enumerate(rows, 1_700_000_000))


def records(rng: Generator, scale: float) -> Files:
    """Lines of 100 bytes: a 10-byte key, a serial number and filler."""
    lines = scaled(6_000_000, scale) // FILES
    for first in range(0, FILES * lines, lines):
        keys = rng.integers(33, 127, (lines, 10), dtype=np.uint8).tobytes().decode()
        filler = rng.bytes(38 * lines).hex()
        yield (
            f"{keys[10 * i : 10 * (i + 1)]}{first + i:013}{filler[76 * i : 76 * (i + 1)]}"
            for i in range(lines)
        )


def stars(rng: Generator, scale: float) -> Files:
    for ids in np.array_split(rng.permutation(scaled(1_000_000, scale)), FILES):
        colours = rng.integers(0, 1000, len(ids)).tolist()
        yield (f"{star},{colour}" for star, colour in zip(ids.tolist(), colours, strict=True))


def neighbours(rng: Generator, scale: float) -> Files:
    return edges(rng, scaled(1_000_000, scale), scaled(4_000_000, scale), skew=0.0)


def links(rng: Generator, scale: float) -> Files:
    return edges(rng, scaled(200_000, scale), scaled(2_000_000, scale), skew=0.7)


def events(rng: Generator, scale: float) -> Files:
    lines = scaled(4_000_000, scale) // FILES
    site = random_words(rng, 5_000)
    for _ in range(FILES):
        users = zipf(rng, lines // 2, lines, skew=0.6).tolist()
        times = rng.integers(0, 86_400, lines).tolist()
        pages = site[zipf(rng, len(site), lines)].tolist()
        yield (
            json.dumps({"user": f"u{user}", "ts": time, "page": f"/{page}"})
            for user, time, page in zip(users, times, pages, strict=True)
        )


MAKERS: dict[str, Callable[[Generator, float], Files]] = {
    maker.__name__: maker for maker in (prose, queries, records, stars, neighbours, links, events)
}


def main() -> None:
    name, folder, scale, seed = sys.argv[1:]
    # Each input has its own stream, so that it is the same whichever others are made.
    rng = np.random.default_rng([int(seed), *name.encode()])
    Path(folder).mkdir()
    for index, lines in enumerate(MAKERS[name](rng, float(scale))):
        with Path(folder, f"part-{index}.txt").open("w") as file:
            file.writelines(f"{line}\n" for line in lines)


if __name__ == "__main__":
    main()
