"""The oracle: a job's answer without faults, and the faults that excuse each way of failing."""

from collections.abc import Mapping
from random import Random

from adryad.graph.layout import Layout
from adryad.wire.messages import Failure, Inlet, Outlet, Start
from simulation.computing import ALWAYS, Ports, Program, Raised, Records, compute, sort_key

Answer = list[Records | None]  # For each output; None where user code raises.

ABSENCES = {"crash", "long pause", "partition", "last drain", "torn journal", "no journal"}
LOSSES = ABSENCES | {"cut", "corrupt", "delete"}
UPHEAVALS = LOSSES | {"drain", "restart"}

# Words of a failure, and sets of causes. The run must have had one from each set.
EXCUSES: list[tuple[str, list[set[str]]]] = [
    ("user code raised", [{"raising"}]),
    ("user code raised", [{"flaky"}, {"broken", "worker killed"}]),
    (
        "this daemon is broken",
        [{"broken"}, UPHEAVALS | {"flaky", "raising", "worker killed", "only there", "unfit"}],
    ),
    ("its worker was killed", [{"worker killed"}]),
    ("came out different", [{"random"}, LOSSES]),
    # A digest covers how an output was divided, which a manager without the journal may do differently.
    ("came out different", [{"divisible"}, {"torn journal", "no journal"}]),
    ("cannot be made again", [{"long chain"}, LOSSES]),
    # The job that it reads had failed, and the journal ends before its own failure.
    ("cannot be made again", [{"torn journal"}, {"random", "cancel", "only there", "broken", "cut"}]),
    ("no longer has them", [{"torn journal", "no journal"}]),
    ("no longer has them", [{"long chain", "random", "broken"}, LOSSES]),
    ("check the disk and network", [{"cut", "long pause", "much damage"}]),
    ("could not be read", [{"cut", "long pause"}]),
    ("on the disk of", [{"only there"}, ABSENCES | {"drain", "unfit"}]),
    ("Install the same there", [{"unfit"}, ABSENCES | {"drain", "restart", "pause"}]),
    # The journal keeps no error's text. That was checked as the job failed.
    ("before the script had heard why", [{"restart", "torn journal"}]),
    ("adryad cancel", [{"cancel"}]),
    ("no longer has them", [{"cancel"}]),
]


def is_excused(failure: Failure, causes: set[str]) -> bool:
    return any(
        words in failure.summary and all(causes & each for each in needed) for words, needed in EXCUSES
    )


def answer(layout: Layout, programs: list[Program], earlier: Mapping[int, Answer]) -> Answer:
    """Run the tasks one by one; they are numbered so that writers come before readers."""
    chance = Random(0)
    written: list[list[Ports | None]] = [
        [None if (kept := earlier[job][output]) is None else (kept,) for job, output in link.kept]
        for link in layout.links
    ]
    starts = [Start(0, 0, task.stage, task.argument, ALWAYS - 1, [], []) for task in layout.tasks]
    for number, link in enumerate(layout.links):
        for source in link.sources:
            starts[source].outlets.append(Outlet(number, "", link.ports))
        for place, target in enumerate(link.targets):
            inlet = Inlet(number, place * link.buckets, b"", ports=link.buckets)
            if link.kind == "broadcast":
                inlet.port, inlet.reading = 0, "spans" if link.spans else "broadcast"
            starts[target].inlets.append(inlet)
    for start in starts:
        results: list[Ports | None]
        try:
            inputs = [
                tuple(
                    _read(written[each.bundle], port, layout.links[each.bundle].enough)
                    for port in range(each.port, each.port + each.ports)
                )
                for each in start.inlets
            ]
            results = [*compute(programs[start.stage], start, inputs, chance)]
        except Raised:
            results = [None] * len(start.outlets)
        for outlet, ports in zip(start.outlets, results, strict=True):
            written[outlet.bundle].append(ports)
    outputs = [parts for link, parts in zip(layout.links, written, strict=True) if not link.targets]
    return [None if None in parts else _read(parts, 0, None) for parts in outputs]


def _read(parts: list[Ports | None], port: int, enough: int | None) -> Records:
    records: Records = ()
    for part in parts:
        if enough and len(records) >= enough:
            break
        if part is None:
            raise Raised
        records += part[port]
    return records


def agrees(found: list[Records], expected: Answer, random: bool, is_sorted: bool) -> bool:
    keys = [sort_key(record) for records in found for record in records]
    if is_sorted and keys != sorted(keys):
        return False
    if not random:
        return found == expected
    return sorted(sum(found, ())) == sorted([record for each in expected for record in each or ()])
