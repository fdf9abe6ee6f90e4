"""Write one input of the benchmark: python make_data.py NAME FOLDER SCALE SEED.

Raise `inputs.VERSION` with any change to what this writes, so that cached inputs are not reused.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.random import Generator

FILES = 8
SUFFIXES = {"listings": "csv", "documents": "jsonl", "orders": "jsonl"}

type Files = Iterator[Iterable[str]]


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


def lots(rng: Generator, count: int) -> list[int]:
    """One number for each record, whose remainders decide its fields: cheaper than a draw for each field."""
    return rng.integers(0, 10**9, count).tolist()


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


def weblog(rng: Generator, scale: float) -> Files:
    """Apache's combined format. One line in a thousand is torn."""
    lines = scaled(4_000_000, scale) // FILES
    site = random_words(rng, 5_000)
    endings = ["", "", "", "?ref=Feed", ".css", ".js", "/Index"]
    statuses = [200] * 7 + [304, 404, 500]

    def hit(page: str, n: int) -> str:
        when = f"{n % 28 + 1:02}/Mar/2026:{n % 24:02}:{n % 59:02}:{n % 53:02} +0000"
        status = statuses[n // 7 % 10]
        size = "-" if status == 304 else n % 90_001
        request = f'"GET /{page}{endings[n // 29 % 7]} HTTP/1.1" {status} {size}'
        whole = f'192.0.2.{n % 251} - - [{when}] {request} "-" "Mozilla/5.0 (X11; Linux x86_64)"'
        return whole if n % 1000 else whole[:40]

    for _ in range(FILES):
        yield map(hit, site[zipf(rng, len(site), lines)].tolist(), lots(rng, lines), strict=True)


def listings(rng: Generator, scale: float) -> Files:
    """CSV with quoted commas. Some rows lack a price or a number of rooms, and some cities have an accent."""
    lines = scaled(3_000_000, scale) // FILES
    cities = random_words(rng, 500)
    cities[7::20] += "é"
    titles = ["House for sale", "Condo for sale", "Apartment for rent", "Townhouse, new"]

    def listing(city: str, n: int) -> str:
        rooms = f"{n % 6 + 1} bds" if n % 50 else "Studio"
        price = f"${n % 2_000_003 + 50_000:,}" if n % 97 else "On request"
        facts = f"{rooms} , {n % 3 + 1} ba , {n % 3001 + 400:,} sqft"
        return f'{n},"{titles[n // 11 % 4]}", {city},"{price}","{facts}",https://example.org/homes/{n}'

    for _ in range(FILES):
        rows = map(listing, cities[zipf(rng, len(cities), lines)].tolist(), lots(rng, lines), strict=True)
        yield chain(["id,title,city,price,facts,url"], rows)


def documents(rng: Generator, scale: float) -> Files:
    """Web text. A third of the documents are not ASCII, and some are short, repetitive or mostly numbers."""
    words = random_words(rng, 50_000)
    words[:8] = ["the", "of", "and", "to", "The", "with", "that", "have"]

    def document(n: int) -> str:
        chosen = rng.integers(0, 8 + n % 49_000, (n % 40 + 1, 14)) // (n % 7 + 1)
        rows = list(map(" ".join, words[chosen].tolist()))
        if n % 11 == 0:
            rows += rows
        if n % 13 == 0:
            rows += [" ".join(map(str, range(first, first + 40))) for first in range(len(rows))]
        if n % 3 == 0:
            rows[0] += " “Café”"
        fields = {"id": n, "url": f"https://site{n % 997}.example/{n}", "text": "\n".join(rows)}
        return json.dumps(fields, ensure_ascii=False)

    for _ in range(FILES):
        yield map(document, lots(rng, scaled(100_000, scale) // FILES))


def orders(rng: Generator, scale: float) -> Files:
    """Nested JSON with optional fields, and prices that are sometimes integers."""
    countries, currencies = random_words(rng, 60), ["EUR", "GBP", "USD"]

    def item(n: int) -> dict[str, object]:
        price = n % 20_000 / 100 if n % 9 else n % 200
        fields = {"sku": f"S{n % 9973}", "price": price, "count": n % 3 + 1}
        return fields if n % 17 else fields | {"returned": True}

    def order(n: int) -> str:
        fields = {
            "id": n,
            "placed": f"2026-{n % 12 + 1:02}-{n // 13 % 28 + 1:02} {n % 23:02}:{n % 59:02}:{n % 53:02}",
            "customer": {"id": n % 100_003, "country": countries[n // 7 % 60]},
            "currency": currencies[n // 5 % 3],
            "items": [item(n // (place + 2)) for place in range(n // 3 % 5 + 1)],
        }
        return json.dumps(fields if n % 4 else fields | {"coupon": "TEN" if n % 8 else None})

    for _ in range(FILES):
        yield map(order, lots(rng, scaled(1_500_000, scale) // FILES))


MAKERS: dict[str, Callable[[Generator, float], Files]] = {
    maker.__name__: maker
    for maker in (
        prose,
        queries,
        records,
        stars,
        neighbours,
        links,
        events,
        weblog,
        listings,
        documents,
        orders,
    )
}


def main() -> None:
    name, folder, scale, seed = sys.argv[1:]
    # Each input has its own stream, so that it is the same whichever others are made.
    rng = np.random.default_rng([int(seed), *name.encode()])
    suffix = SUFFIXES.get(name, "txt")
    Path(folder).mkdir()
    for index, lines in enumerate(MAKERS[name](rng, float(scale))):
        with Path(folder, f"part-{index}.{suffix}").open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)


if __name__ == "__main__":
    main()
