"""Simulated vertex programs: what one computes from its `Start` message and its inputs.

All vertices of a stage treat a record alike, and randomness only decides which port it goes to. So the
records of a whole stage are the same in every run, unless outputs of different runs are mixed. Nor does a
rewrite change them, or their order, unless it loses, repeats or misplaces some.
"""

from itertools import pairwise
from random import Random
from typing import Literal

from msgspec import Struct

from adryad.runtime.shares import STEPS
from adryad.wire.messages import WHOLE_ITEM, Share, Start

Records = tuple[int, ...]
Ports = tuple[Records, ...]

ALWAYS = 99
SORT_KEYS = 4


class Program(Struct, array_like=True):
    """A stage's code. A vertex's argument is its index in the stage."""

    width: int
    seconds: float
    record_bytes: int
    makes: int = 0  # New records, for each vertex.
    random: bool = False
    limit: int | None = None
    blank: bool = False  # Which records come first is left to chance, so a limit keeps only their number.
    raises_at: int | None = None
    raises_for: int = ALWAYS  # How many attempts.
    role: Literal["map", "merge", "combine", "join", "sample", "sort"] = "map"
    partitioning: Literal["evenly", "by hot key", "by range"] = "evenly"
    probe: int = 0  # The inlet of a join whose records look up those of the other.
    concurrency: int = 0
    rate: float = 0.0


class Raised(Exception):
    pass


def sort_key(record: int) -> int:
    return 1 if record % 2 else record // 2 % SORT_KEYS


def compute(program: Program, start: Start, inputs: list[Ports], chance: Random) -> list[Ports]:
    """The records for each port of each outlet, from those of each port of each inlet."""
    index = start.argument[0]
    if index == program.raises_at and start.failures < program.raises_for:
        raise Raised
    match program.role:
        case "merge":
            return inputs
        case "sample":
            return [((chance.randrange(1000) if program.random else start.stage,),)]
        case "sort":
            written = sorted(sum(inputs[0], ()), key=sort_key)
        case "join":
            sides = zip(inputs[program.probe], inputs[1 - program.probe], strict=True)
            written = [_mixed(each, sum(table)) for probes, table in sides for each in probes]
        case _:
            written = _mapped(program, start, inputs)
    return [_partitioned(program, written, outlet.ports, inputs, chance) for outlet in start.outlets]


def _mixed(record: int, salt: int) -> int:
    return (record * 31 + salt) % 1_000_003


def _mapped(program: Program, start: Start, inputs: list[Ports]) -> list[int]:
    index, made = start.argument[0], range(program.makes)
    if (share := start.share) and share.stop:
        made = made[program.makes * share.low // WHOLE_ITEM : program.makes * share.stop // WHOLE_ITEM]
    records = [1000 * start.stage + 50 * index + each for each in made]
    salt = 1
    for inlet, ports in zip(start.inlets, inputs, strict=True):
        for read in ports:
            if inlet.reading == "broadcast":
                salt += 0 if program.partitioning == "by range" else sum(read)
            elif inlet.reading == "spans":
                records += read[: program.limit][index :: program.width]
            else:
                records += sorted(read) if program.role == "combine" else read
    return [0 if program.blank else _mixed(each, salt) for each in records]


def stopping_places(program: Program, share: Share) -> list[int]:
    """Where `adryad.runtime.shares.steps` could stop short: before each step with records but the first."""
    ends = [
        min(share.stop, share.low + (share.high - share.low) * step // STEPS) for step in range(STEPS + 1)
    ]
    return [
        low
        for low, high in pairwise(ends)
        if program.makes * low // WHOLE_ITEM < program.makes * high // WHOLE_ITEM
    ][1:]


def _ranges(inputs: list[Ports], ports: int) -> list[int]:
    """The port for each sort key, as the sample in the last inlet has it."""
    return sorted(Random(inputs[-1][0][0]).choices(range(ports), k=SORT_KEYS))


def uniform_ports(program: Program, inputs: list[Ports], ports: int) -> tuple[int, ...]:
    ranges = _ranges(inputs, ports) if program.partitioning == "by range" else []
    return tuple([port for port in ranges if ranges.count(port) == 1])


def _partitioned(
    program: Program, records: list[int], ports: int, inputs: list[Ports], chance: Random
) -> Ports:
    if program.random:
        records = chance.sample(records, len(records))
    ranges = _ranges(inputs, ports) if program.partitioning == "by range" else []
    partitions: list[list[int]] = [[] for _ in range(ports)]
    for record in records:
        if ranges:
            port = ranges[sort_key(record)]
        elif program.partitioning == "by hot key":
            port = ports // 2 if record % 4 else record // 4 % ports
        else:
            port = int(chance.random() * ports) if program.random else record % ports
        partitions[port].append(record)
    return tuple(map(tuple, partitions))
