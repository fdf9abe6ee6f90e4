"""Quarantine files. Each holds the failed records of the latest run of each of its steps in this process."""

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence

from adryad.errors import OutputExists, UsageError
from adryad.wire.messages import Rejects

_FIELDS = {"record", "step", "error", "source"}
_held: defaultdict[str, dict[str, list[Rejects]]] = defaultdict(dict)  # By path and step.


def check(path: str) -> None:
    """Before any work: the file can be written, and is nobody else's."""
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
    except (ValueError, AttributeError):
        ours = False
    if not ours:
        raise OutputExists(f"{path} exists, and is not a quarantine file; choose another name or remove it")


def write(steps: Mapping[tuple[str, str], str], rejects: Sequence[Rejects]) -> dict[str, int]:
    """`steps` names each of the job's, by path and title. Returns the job's count for each file."""
    import zstandard

    for (path, _), step in steps.items():
        _held[path][step] = []
    counts = dict.fromkeys([path for path, _ in steps], 0)
    for each in rejects:
        _held[each.path].setdefault(steps.get((each.path, each.step), each.step), []).append(each)
        counts[each.path] = counts.get(each.path, 0) + each.count
    for path in counts:
        with tempfile.NamedTemporaryFile(
            dir=os.path.dirname(real := os.path.realpath(path)), prefix=".", delete=False
        ) as file:
            for piles in _held[path].values():
                file.writelines(
                    zstandard.ZstdDecompressor().decompressobj().decompress(each.lines) for each in piles
                )
        os.replace(file.name, real)
    return counts
