"""Fetches a job's dead letters from the daemons, each file as soon as its vertex has won."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from adryad.client import quarantine
from adryad.client.cluster import Cluster
from adryad.client.stored_lines import StoredLines
from adryad.errors import ChannelLost
from adryad.runtime.channels import read_frames
from adryad.wire.messages import Collected, DeadLetters, Failure, Part

MOST_FETCHES = 4  # At once.


class Collection:
    def __init__(self, cluster: Cluster, job: int, steps: Mapping[tuple[str, str], str]) -> None:
        """`steps` names each of the job's, by path and title."""
        self._cluster, self._job, self._steps = cluster, job, steps
        self._files: dict[str, StoredLines] | None = {}  # By address, until they are written.
        self._fetching: dict[str, asyncio.Event] = {}
        self._turns = asyncio.Semaphore(MOST_FETCHES)
        for path in {path for path, _ in steps}:
            quarantine.check(path)

    def collect(self, part: Part, fail: Callable[[str], None]) -> None:
        if self._files is None or part.address in self._files:
            self._cluster.send(Collected(self._job, part.address))
        elif part.address not in self._fetching:
            self._fetching[part.address] = asyncio.Event()
            self._cluster.start(self._fetch(part, self._files, fail))

    async def _fetch(self, part: Part, files: dict[str, StoredLines], fail: Callable[[str], None]) -> None:
        try:
            async with self._turns:
                lines = StoredLines()
                async for _, frame in read_frames(part, 0, 0, self._cluster.fetcher):
                    lines.add(b"".join(frame.parts))
                    await asyncio.sleep(0)  # The manager may share this loop.
            files[part.address] = lines
            self._cluster.send(Collected(self._job, part.address))
        except ChannelLost as error:
            lost = Failure("lost", "reading quarantined records", str(error), losses=error.losses)
            self._cluster.send(Collected(self._job, part.address, lost))
        except OSError as error:
            fail(f"its quarantined records cannot be kept: {error}")
        finally:
            self._fetching.pop(part.address).set()

    async def write(self, winners: Sequence[DeadLetters]) -> None:
        """Only a job that has failed may lack some of their files."""
        files, self._files = self._files, None
        for fetched in list(self._fetching.values()):
            await fetched.wait()
        found: dict[str, defaultdict[str, list[StoredLines]]] = {
            path: defaultdict(list) for path, _ in self._steps
        }
        counts, lost = Counter[str](), 0
        for each in winners:
            if files and isinstance(each.lines, Part) and (lines := files.get(each.lines.address)):
                step = self._steps.get((each.path, each.step), each.step)
                found.setdefault(each.path, defaultdict(list))[step].append(lines)
                counts[each.path] += each.count
            else:
                lost += each.count
        for path, steps in found.items():
            await _off_the_loop(partial(quarantine.write, path, steps))
            if counts[path]:
                self._cluster.say(f"{counts[path]:,} record(s) failed, and are in {path}")
        if lost:
            self._cluster.say(f"{lost:,} record(s) failed, and were lost with the daemon that held them")


async def _off_the_loop(work: Callable[[], None]) -> None:
    try:
        done = asyncio.get_running_loop().run_in_executor(None, work)
    except RuntimeError:  # Python refuses new threads as it exits.
        return work()
    await done
