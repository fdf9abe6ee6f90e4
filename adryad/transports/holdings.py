"""The channels that a daemon holds, and those that it gathers from other daemons for its vertices."""

import asyncio
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from adryad.errors import ChannelDamaged, ChannelLost, DiskFault, reason
from adryad.graph.layout import FILE
from adryad.transports.interface import transport
from adryad.wire.messages import Fetch, Loss, Part

if TYPE_CHECKING:
    from adryad.transports.fetching import Fetcher

MOST_FETCHES = 16  # At once.


@dataclass(eq=False)
class Gathered:
    """One request to one daemon, and the file that its channels become the ports of."""

    job: int
    path: str
    place: str
    channels: list[tuple[str, int]]
    shared: bool = False  # It is for any vertex of the job, and not just one.
    relay: str = ""  # A daemon to ask first.
    bytes: int = 0  # That crossed the network, until some vertex has counted them.
    losses: dict[str, Loss] = field(default_factory=dict)
    why: str = ""
    readers: int = 0  # Attempts that wait for it or read it.
    task: asyncio.Task[None] = field(init=False)

    def has_brought(self, address: str) -> bool:
        """Ask only once its task is done."""
        return not (self.task.cancelled() or self.task.exception() or address in self.losses)


Copies = list[tuple[Gathered, int] | None]  # For each of some parts: its file, and its port there.


class Holdings:
    def __init__(self, scratch: str) -> None:
        self.held: dict[str, Part] = {}
        self.fetcher: Fetcher | None = None
        self._paths = (f"{scratch}/fetched-{number}" for number in itertools.count())
        self._gathered: dict[tuple[int, str, int], tuple[Gathered, int]] = {}  # By job, address and port.
        self._files: set[Gathered] = set()
        self._turns = asyncio.Semaphore(MOST_FETCHES)

    async def discard(self, parts: list[Part]) -> None:
        for part in parts:
            if part.transport == FILE and not part.records:
                continue
            # Python refuses new threads as it exits; the whole scratch folder is about to go then.
            with suppress(OSError, RuntimeError):
                await transport(part.transport).discard(part.copy or part.address)

    def gather(self, job: int, parts: list[Part], *, shared: bool = False, relay: str = "") -> None:
        """Start fetching the `port` of those that are elsewhere, with one request to each daemon."""
        by_place: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for part in parts:
            if part.records and part.places and part.address not in self.held and not self._find(job, part):
                by_place[part.places[0]].append((part.address, part.port or 0))
        for place, channels in by_place.items():
            gathered = Gathered(job, next(self._paths), place, channels, shared, relay)
            gathered.task = asyncio.create_task(self._fetch_by_way_of_relay(gathered))
            # A prefetch may fail with nobody waiting for it.
            gathered.task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._files.add(gathered)
            for slot, channel in enumerate(channels):
                self._gathered[job, *channel] = gathered, slot

    def _find(self, job: int, part: Part) -> tuple[Gathered, int] | None:
        """A fetch that has failed is old news, and so is one that waits for a daemon that has left."""
        if not (found := self._gathered.get((job, part.address, part.port or 0))):
            return None
        gathered = found[0]
        if not gathered.task.done():
            return found if gathered.place in part.places else None
        return found if gathered.has_brought(part.address) else None

    def reserve(self, job: int, parts: list[Part], used: set[Gathered]) -> Copies:
        """Where each part is being fetched to. Those files join `used`, and stay until `give_back`."""
        copies = [self._find(job, part) for part in parts]
        for gathered in {each[0] for each in copies if each} - used:
            gathered.readers += 1
            used.add(gathered)
        return copies

    def give_back(self, gathered: Gathered, *, suspect: bool, wanted: bool) -> None:
        gathered.readers -= 1
        if suspect:
            self._forget(gathered)
        if not gathered.readers and (suspect or not wanted):
            self._drop(gathered)

    async def localize(self, parts: list[Part], found: Copies) -> list[Part]:
        """The same parts, read from this machine's disk wherever they are on it or on their way to it."""
        needed = {each[0] for each in found if each}
        if needed:
            await asyncio.wait([each.task for each in needed])
        for each in needed:
            each.task.result()
        local, losses, why = [], [], ""
        for part, copy in zip(parts, found, strict=True):
            if own := self.held.get(part.address):
                local.append(replace(own, port=part.port))
            elif copy and (loss := copy[0].losses.get(part.address)):
                losses.append(loss)
                why = f"channels on the daemon at {loss.place} are lost: {copy[0].why}"
            elif copy:
                local.append(replace(part, transport=FILE, places=(), copy=copy[0].path, port=copy[1]))
            else:
                local.append(part)
        if losses:
            raise ChannelLost(why, losses)
        return local

    def _forget(self, gathered: Gathered) -> None:
        for channel in gathered.channels:
            if self._gathered.get((gathered.job, *channel), (None,))[0] is gathered:
                del self._gathered[gathered.job, *channel]

    def _drop(self, gathered: Gathered) -> None:
        gathered.task.cancel()
        self._forget(gathered)
        self._files.discard(gathered)
        with suppress(OSError):
            os.remove(gathered.path)

    def release(self, job: int | None = None) -> None:
        for gathered in [each for each in self._files if job in (None, each.job)]:
            self._drop(gathered)

    async def copy(self, part: Part, ports: int) -> bool:
        """Hold all of a part that another daemon has."""
        if not part.records:
            self.held[part.address] = replace(part, places=())
        elif part.address not in self.held:
            channels = [(part.address, port) for port in range(ports)]
            copy = Gathered(0, next(self._paths), part.places[0], channels)
            try:
                await self._fetch(copy, copy.place, Fetch(copy.channels))
            except Exception:
                copy.losses[part.address] = Loss(part.address)
            if copy.losses or part.address in self.held:  # A later manager may have asked for it again.
                with suppress(OSError):
                    os.remove(copy.path)
            else:
                self.held[part.address] = replace(part, places=(), copy=copy.path)
        return part.address in self.held

    async def relayed(self, job: int, address: str, port: int) -> Part | None:
        """A channel that is being fetched to this daemon, once it has arrived."""
        if found := self._gathered.get((job, address, port)):
            gathered, slot = found
            await asyncio.wait([gathered.task])
            if gathered.has_brought(address):
                return Part(FILE, address, copy=gathered.path, port=slot)
        return self.held.get(address)

    async def _fetch_by_way_of_relay(self, into: Gathered) -> None:
        if into.relay:
            await self._fetch(into, into.relay, Fetch(into.channels, relay_of=into.job))
            if not into.losses:
                return
            into.losses.clear()
            os.remove(into.path)
        await self._fetch(into, into.place, Fetch(into.channels))

    async def _fetch(self, into: Gathered, place: str, request: Fetch) -> None:
        assert self.fetcher
        done = 0
        async with self._turns:
            with closing(await transport(FILE).create(into.path, len(into.channels))) as writer:
                try:
                    with closing(await self.fetcher.ask(place, request)) as answer:
                        for address, _ in into.channels:
                            if done:
                                await answer.next_channel()
                            try:
                                while frame := await answer.read():
                                    with _own_disk(into.path):
                                        await writer.write((done,) if frame.records else (), frame)
                            except ChannelDamaged as error:
                                into.losses[address], into.why = Loss(address, into.place), str(error)
                            done += 1
                        into.bytes = answer.bytes
                except (OSError, ChannelLost) as error:
                    into.losses |= {each: Loss(each, into.place, True) for each, _ in into.channels[done:]}
                    into.why = reason(error)
                await writer.finish()


@contextmanager
def _own_disk(path: str) -> Iterator[None]:
    """Keeps a fault of this machine from being blamed on the daemon that is read from."""
    try:
        yield
    except OSError as error:
        raise DiskFault(f"cannot write {path}: {reason(error)}") from None
