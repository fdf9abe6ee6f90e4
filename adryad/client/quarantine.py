"""Quarantine files. Each holds the records that have failed in this process's jobs, once for each step."""

import json
import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from adryad.errors import OutputExists, UsageError
from adryad.wire.messages import Rejects

_FIELDS = {"record", "step", "error", "source"}
_held: defaultdict[str, dict[str, list[bytes]]] = defaultdict(dict)  # Compressed lines, by path and step.


def check(path: str) -> None:
    """Before any work: the file can be written, and is nobody else's."""
    from adryad.storage.manifest import MANIFEST

    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"cannot write failed records to {path}: it is not a regular file; choose another")
    if os.path.exists(os.path.join(os.path.dirname(path), MANIFEST)):
        raise UsageError(f"{path} is inside a job's output, which is replaced whole; choose a file beside it")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            first = file.readline()
        ours = not first or json.loads(first).keys() == _FIELDS
    except OSError as error:
        raise UsageError(
            f"cannot write failed records to {path}: {error.strerror}; choose another file"
        ) from None
    except ValueError, AttributeError:
        ours = False
    if not ours:
        raise OutputExists(f"{path} exists, and is not a quarantine file; choose another name or remove it")


def write(steps: Mapping[tuple[str, str], str], rejects: Sequence[Rejects]) -> dict[str, int]:
    """`steps` names each of the job's, by path and title. Returns the job's count for each file."""
    counts = dict.fromkeys([path for path, _ in steps], 0)
    latest: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)
    for each in rejects:
        assert isinstance(each.lines, bytes)
        latest[each.path, steps.get((each.path, each.step), each.step)].append(each.lines)
        counts[each.path] = counts.get(each.path, 0) + each.count
    for (path, step), piles in latest.items():
        _held[path][step] = piles + _not_among(piles, _held[path].get(step, []))
    for path in counts:
        _replace(os.path.realpath(path), [pile for piles in _held[path].values() for pile in piles])
    return counts


def _lines(piles: Iterable[bytes]) -> Iterator[bytes]:
    import zstandard

    for pile in piles:
        yield from zstandard.ZstdDecompressor().decompressobj().decompress(pile).splitlines(keepends=True)


def _identity(line: bytes) -> int:
    entry = json.loads(line)
    return hash(re.sub(r" at 0x[0-9a-f]+", "", repr((entry["record"], entry["source"]))))


def _not_among(latest: list[bytes], earlier: list[bytes]) -> list[bytes]:
    """A `show` after a `write_jsonl` meets only some of the failed records, and must not drop the rest."""
    import zstandard

    if not earlier:
        return []
    unmatched, others = Counter(map(_identity, _lines(latest))), []
    for line in _lines(earlier):
        unmatched[identity := _identity(line)] -= 1
        if unmatched[identity] < 0:
            others.append(line)
    return [zstandard.compress(b"".join(others), 1)] if others else []


def _replace(path: str, piles: list[bytes]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".")
    try:
        with open(descriptor, "wb") as file, open(path, "ab"):
            file.writelines(_lines(piles))
        shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
