"""The stored channels that a daemon holds, and the state of its downloads from other daemons."""

import itertools
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from adryad.daemon_core.protocol import CancelDownload, Delete, Downloaded, Instruction, StartDownload
from adryad.graph.layout import FILE
from adryad.wire.messages import Failure, Fetch, Loss, Part


class Download:
    """One request to one daemon, and the file that its channels become the ports of."""

    def __init__(self, job: int, place: str, channels: list[tuple[str, int]]) -> None:
        self.job, self.place, self.channels = job, place, channels
        self.path = ""
        self.shared = False  # It is for any vertex of the job, and not just one.
        self.relay = ""  # A daemon to ask first.
        self.replica_of: Part | None = None  # It is to be held, not read by an attempt.
        self.readers = 0  # Attempts that wait for it or read it.
        self.result: Downloaded | None = None
        self.losses: dict[str, Loss] = {}

    def has_brought(self, address: str) -> bool:
        return self.result is not None and not self.result.error and address not in self.losses


Slot = tuple[Download, int]  # A download, and a port of its file.


class ChannelStore:
    def __init__(self, scratch: str, order: Callable[[Instruction], None]) -> None:
        self.held: dict[str, Part] = {}  # By address.
        self.downloads: dict[str, Download] = {}  # By path.
        self._slots: dict[tuple[int, str, int], Slot] = {}  # By job, address and port.
        self._paths = (f"{scratch}/fetched-{number}" for number in itertools.count())
        self._order = order

    def discard(self, addresses: list[str]) -> None:
        self.delete([part for address in addresses if (part := self.held.pop(address, None))])

    def delete(self, parts: list[Part]) -> None:
        stored = [part for part in parts if part.records or part.transport != FILE]  # Else it has no file.
        if stored:
            self._order(Delete([(part.transport, part.copy or part.address) for part in stored]))

    def fetch(self, job: int, parts: list[Part], *, shared: bool = False, relay: str = "") -> None:
        """Download the `port` of those that are elsewhere, with one request to each daemon."""
        by_place: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for part in parts:
            if part.records and part.places and part.address not in self.held and not self.find(job, part):
                by_place[part.places[0]].append((part.address, part.port or 0))
        for place, channels in by_place.items():
            download = Download(job, place, channels)
            download.shared, download.relay = shared, relay
            self._start(download)
            for port, channel in enumerate(channels):
                self._slots[job, *channel] = download, port

    def replicate(self, part: Part, ports: int) -> bool:
        """Hold all of a part that another daemon has. Says whether that needs no download."""
        if not part.records:
            self.held[part.address] = replace(part, places=())
        elif part.address not in self.held:
            download = Download(0, part.places[0], [(part.address, port) for port in range(ports)])
            download.replica_of = part
            self._start(download)
        return part.address in self.held

    def _start(self, download: Download) -> None:
        download.path = next(self._paths)
        self.downloads[download.path] = download
        request = Fetch(download.channels, relay_of=download.job if download.relay else 0)
        self._order(StartDownload(download.path, download.relay or download.place, request))

    def downloaded(self, result: Downloaded) -> Download | None:
        """The download, unless its relay has failed and it starts again from the origin."""
        download = self.downloads[result.path]
        if download.relay and result.losses:
            self._order(Delete([(FILE, self.downloads.pop(result.path).path)]))
            download.relay = ""
            self._start(download)
            return None
        download.result, download.losses = result, {each.address: each for each in result.losses}
        if part := download.replica_of:
            # A later manager may have asked for it again.
            if download.has_brought(part.address) and part.address not in self.held:
                self.held[part.address] = replace(part, places=(), copy=self.downloads.pop(result.path).path)
            else:
                self._drop(download)
        return download

    def find(self, job: int, part: Part) -> Slot | None:
        """Where a part is being downloaded to, unless that has failed or waits for a daemon that has left."""
        if not (slot := self._slots.get((job, part.address, part.port or 0))):
            return None
        download = slot[0]
        is_good = download.has_brought(part.address) if download.result else download.place in part.places
        return slot if is_good else None

    def localize(self, parts: list[Part], slots: list[Slot | None]) -> list[Part] | Failure:
        """The same parts, read from this machine's disk wherever they are on it. Their downloads are done."""
        local, losses, why = [], [], ""
        for part, slot in zip(parts, slots, strict=True):
            if own := self.held.get(part.address):
                local.append(replace(own, port=part.port))
            elif not slot:
                local.append(part)
            elif (result := slot[0].result) and result.error:
                return Failure("misplaced", summary=result.error)
            elif result and (loss := slot[0].losses.get(part.address)):
                losses.append(loss)
                why = f"channels on the daemon at {loss.place} are lost: {result.why}"
            else:
                local.append(replace(part, transport=FILE, places=(), copy=slot[0].path, port=slot[1]))
        return Failure("lost", summary=why, losses=losses) if losses else local

    def awaited_by(self, request: Fetch) -> str:
        """The path of a download that must end before this daemon can answer as a relay, if there is one."""
        slots = (self._slots.get((request.relay_of, *channel)) for channel in request.channels)
        return next((slot[0].path for slot in slots if slot and not slot[0].result), "")

    def to_serve(self, relay_of: int, address: str, port: int) -> Part | None:
        slot = self._slots.get((relay_of, address, port))
        if slot and slot[0].has_brought(address):
            return Part(FILE, address, copy=slot[0].path, port=slot[1])
        return self.held.get(address)

    def give_back(self, download: Download, *, suspect: bool) -> None:
        """One of its readers has ended. If that could not read its input, no later one is given this copy."""
        download.readers -= 1
        if suspect:
            self._forget(download)
        if not download.readers and (suspect or not download.shared):
            self._drop(download)

    def release(self, job: int) -> None:
        for download in [each for each in self.downloads.values() if each.job == job]:
            self._drop(download)

    def _forget(self, download: Download) -> None:
        for channel in download.channels:
            if self._slots.get((download.job, *channel), (None,))[0] is download:
                del self._slots[download.job, *channel]

    def _drop(self, download: Download) -> None:
        if self.downloads.pop(download.path, None):
            self._forget(download)
            self._order(Delete([(FILE, download.path)]) if download.result else CancelDownload(download.path))
