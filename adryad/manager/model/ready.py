"""The ready queue: a job's gangs that could start now, by where they would best run."""

from heapq import heappop, heappush

from adryad.manager.model.pool import LEVELS, Nearness
from adryad.manager.model.tasks import Gang

Heap = list[tuple[int, int]]


class Ready:
    """Heaps of gangs' ranks and numbers. A gang that has left stays in them until it comes to the top."""

    def __init__(self, gangs: list[Gang]) -> None:
        self._gangs = gangs
        self.count = 0
        self.anywhere: Heap = []
        self.near: list[dict[str, Heap]] = [{} for _ in range(LEVELS)]
        self.restricted: dict[Gang, None] = {}  # Those that must keep off some daemons.

    def add(self, gang: Gang, nearness: Nearness, *, restricted: bool, only_there: bool) -> None:
        gang.queued = True
        self.count += 1
        if restricted:
            self.restricted[gang] = None
            return
        if not only_there:
            heappush(self.anywhere, (gang.rank, gang.number))
        for heaps, names in zip(self.near, nearness[:1] if only_there else nearness, strict=False):
            for name in names:
                heappush(heaps.setdefault(name, []), (gang.rank, gang.number))

    def remove(self, gang: Gang) -> None:
        if gang.queued:
            gang.queued = False
            self.count -= 1
            self.restricted.pop(gang, None)

    def first(self, heap: Heap) -> Gang | None:
        while heap:
            if (gang := self._gangs[heap[0][1]]).queued and gang not in self.restricted:
                return gang
            heappop(heap)
        return None
