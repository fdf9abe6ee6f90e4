"""A task's output channels: encodes batches as frames, and writes each to the right ports."""

from array import array
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from adryad.graph.layout import FILE
from adryad.records.batches import BATCH_RECORDS, Records, cut, weigh_batch, weight_of
from adryad.runtime import event_loop
from adryad.runtime.attempt import current, local
from adryad.runtime.channels import cut_iterators
from adryad.runtime.gathering import Routed
from adryad.runtime.side_outputs import SideOutputs
from adryad.transports import Frame, Writer, transport
from adryad.wire.frames import frame_of
from adryad.wire.messages import Outlet, Part

PORT_BUFFER_BYTES = 192 << 10


@dataclass
class _Sink:
    outlet: Outlet
    path: str
    writer: Writer | None = None  # A file is made only once there is something to put in it.
    loads: array[int] | None = None
    records: int = 0
    size: int = 0
    digest: int = 0  # Tells whether another attempt wrote the same.

    async def open(self) -> Writer:
        self.writer = await transport(self.outlet.transport).create(self.path, self.outlet.ports)
        current().cleanup.callback(self.writer.close)
        return self.writer

    async def write(self, ports: Sequence[int], frame: Frame) -> None:
        self.records += frame.records * len(ports)
        current().metrics.records_written += frame.records
        self.size += (size := frame.size) * len(ports)
        if self.loads:
            for port in ports:
                self.loads[port] += weight_of(frame.records, size)
        self.digest = hash((self.digest, frame.checksum or 0, ports[0], len(ports)))
        await (self.writer or await self.open()).write(ports, frame)

    async def finish(self, uniform: tuple[int, ...]) -> Part:
        if self.writer:
            await self.writer.finish()
            self.writer.close()
        address = self.writer.address if self.writer else self.path
        loads, digest = self.loads.tobytes() if self.loads else b"", hash((self.digest, uniform))
        return Part(
            self.outlet.transport, address, self.records, self.size, digest, loads=loads, uniform=uniform
        )


class Outputs:
    def __init__(self) -> None:
        self.sinks: list[_Sink] = []
        self.ports: list[tuple[_Sink, int]] = []
        self.feeds_pipe = False
        self._held: defaultdict[int, Records] = defaultdict(list)
        self._held_bytes = 0

    async def add(self, outlet: Outlet, path: str, *, at_once: bool = False) -> Writer | None:
        self.sinks.append(sink := _Sink(outlet, f"{path}{outlet.bundle}-"))
        sink.loads = array("Q", bytes(8 * outlet.ports)) if outlet.weighed else None
        self.ports += [(sink, port) for port in range(outlet.ports)]
        return await sink.open() if at_once or outlet.transport != FILE else None

    async def write_all(self, batches: AsyncIterator[Any]) -> None:
        # Routed records wait for company, so that frames are not tiny; but not where a reader is waiting.
        room = 0 if self.feeds_pipe else min(len(self.ports) * PORT_BUFFER_BYTES, current().memory // 4)
        async for batch in cut_iterators(batches):
            if type(batch) is dict:
                self._hold(batch)
                if self._held_bytes >= room:
                    await self._flush()
            else:
                await self._flush()
                for frame in map(frame_of, cut(batch)):
                    for sink in self.sinks:
                        await sink.write(range(sink.outlet.ports), frame)
            if not any(not sink.writer or sink.writer.wanted for sink in self.sinks):
                return
            await event_loop.breathe()
        await self._flush()

    def _hold(self, routed: Routed) -> None:
        held = self._held
        for port, records in routed.items():
            held[port] += records
        if len(routed) <= 4:
            self._held_bytes += sum(map(weigh_batch, routed.values()))
        elif probes := [records[-1] for records in routed.values() if records]:
            self._held_bytes += weigh_batch(probes) * sum(map(len, routed.values())) // len(probes)

    async def _flush(self) -> None:
        small = self._held_bytes <= 2 * len(self.ports) * PORT_BUFFER_BYTES
        for port, records in self._held.items():
            sink, number = self.ports[port]
            for batch in [records] if small and 0 < len(records) <= BATCH_RECORDS else cut(records):
                await sink.write((number,), frame_of(batch))
        self._held.clear()
        self._held_bytes = 0

    async def finish(self) -> list[Part]:
        return [await sink.finish(local(SideOutputs).uniform_ports) for sink in self.sinks]
