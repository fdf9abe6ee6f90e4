"""Add what a rate-limited HTTP API knows to each record. Needs aiohttp.

adryad local --checkpoint progress examples/enrich.py users.jsonl https://api.example.com/users enriched
"""

import argparse
from urllib.parse import quote

import aiohttp
from yarl import URL

import adryad as ad


class TryLater(Exception):
    """The server is overloaded or broken, and not the request."""


@ad.per_worker
async def session():
    # The step's `concurrency` is the only limit on connections.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        yield client


def enricher(api):
    async def enrich(record):
        url = URL(f"{api.rstrip('/')}/{quote(str(record['id']), safe='')}", encoded=True)
        async with (await session()).get(url) as response:
            if response.status == 429 or response.status >= 500:
                raise TryLater(f"the server answered {response.status}")
            if response.status != 200:
                raise LookupError(f"the server answered {response.status}")
            return record | {"details": await response.json()}

    return enrich


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Look up each record's `id` at API/id.")
    parser.add_argument("records", help="JSON Lines")
    parser.add_argument("api")
    parser.add_argument("out", help="a new folder; records that keep failing go to OUT.failed.jsonl")
    parser.add_argument("--rate", type=float, default=50, help="requests a second (50)")
    parser.add_argument("--timeout", type=float, default=10, help="seconds for each request (10)")
    options = parser.parse_args()

    failed = ad.Quarantine(f"{options.out.rstrip('/')}.failed.jsonl", limit=1000)
    ad.read_jsonl(options.records, on_error=failed).map(
        enricher(options.api),
        concurrency=100,
        rate=options.rate,
        timeout=options.timeout,
        retries=ad.Retry(4, on=(TryLater, TimeoutError, aiohttp.ClientConnectionError)),
        on_error=failed,
    ).write_jsonl(options.out)
