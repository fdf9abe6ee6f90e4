"""What a vertex computes from its `Start` message and the records of its inlets.

All vertices of a stage treat a record alike, and randomness only decides which port it goes to. So the
records of a whole stage are the same in every run, unless outputs of different runs are mixed.
"""

from random import Random

from msgspec import Struct

from adryad.wire.messages import Start

Records = tuple[int, ...]
Ports = tuple[Records, ...]

ALWAYS = 99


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


class Raised(Exception):
    pass


def compute(program: Program, start: Start, inputs: list[Records], chance: Random) -> list[Ports]:
    """The records for each port of each outlet."""
    index = start.argument[0]
    if index == program.raises_at and start.failures < program.raises_for:
        raise Raised
    records = [1000 * start.stage + 50 * index + each for each in range(program.makes)]
    salt = 1
    for inlet, read in zip(start.inlets, inputs, strict=True):
        if inlet.reading == "broadcast":
            salt += sum(read)
        elif inlet.reading == "spans":
            records += read[: program.limit][index :: program.width]
        else:
            records += read
    written = [0 if program.blank else (each * 31 + salt) % 1_000_003 for each in records]
    return [_dealt(written, outlet.ports, chance if program.random else None) for outlet in start.outlets]


def _dealt(records: list[int], ports: int, chance: Random | None) -> Ports:
    if ports == 1:
        return (tuple(chance.sample(records, len(records)) if chance else records),)
    dealt: list[list[int]] = [[] for _ in range(ports)]
    for record in records:
        dealt[int(chance.random() * ports) if chance else record % ports].append(record)
    return tuple(map(tuple, dealt))
