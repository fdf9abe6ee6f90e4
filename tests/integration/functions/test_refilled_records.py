"""A record counts as it is when it is yielded, whatever its generator does to it afterwards."""

import copy
import dataclasses
import io
import itertools
import json
from xml.etree import ElementTree

import numpy
import pytest

import adryad as ad
from adryad.udf.analysis import Answer, analyze


@dataclasses.dataclass
class Box:
    value: int = 0


def one_dict(n):
    row = {}
    for i in range(3):
        row["i"] = n + i
        yield row


def cleared_list(n):
    chunk = []
    for i in range(5):
        chunk.append(n + i)
        if len(chunk) == 2:
            yield n, {"chunk": chunk}
            chunk.clear()


def fill(box, value):
    box.value = value
    return box


def by_a_helper(n):
    box = Box()
    for i in range(3):
        fill(box, n + i)
        yield box


def by_a_closure(n):
    def step():
        row[0] += 1

    row = [n]
    for _ in range(3):
        yield row
        step()


def by_an_alias(n):
    rows = {"last": {}}
    row = rows["last"]
    for i in range(3):
        yield row
        rows["last"].update(i=n + i)


def passed_on(n):
    yield from one_dict(n)


def in_an_expression(n):
    box = Box()
    return (fill(box, n + i) for i in range(3))


def one_array(n):
    point = numpy.zeros(1)
    for _ in range(3):
        point += n
        yield point


def one_buffer(n):
    source, buffer = io.BytesIO(b"abcdef"), bytearray(2)
    while source.readinto(buffer):
        yield buffer


REFILLING = [
    *(one_dict, cleared_list, by_a_helper, by_a_closure, by_an_alias),
    *(passed_on, in_an_expression, one_array, one_buffer),
]


def as_yielded(function, records):
    return [copy.deepcopy(each) for record in records for each in function(record)]


@pytest.mark.parametrize("function", REFILLING)
def test_each_way_to_refill(function):
    assert ad.range(4).flat_map(function).collect() == as_yielded(function, range(4))


def test_each_operator_that_takes_a_generator():
    def explode(record):
        for tag in record["tags"]:
            record["tag"] = tag
            yield record

    def explode_all(records):
        for record in records:
            yield from explode(record)

    async def explode_later(record):
        for each in explode(record):
            yield each

    records = [{"tags": [n, n + 1]} for n in range(5)]
    expected, ds = as_yielded(explode, copy.deepcopy(records)), ad.from_iterable(records)
    assert ds.flat_map(explode).sum("tag") == sum(each["tag"] for each in expected)
    for exploded in (
        ds.flat_map(explode, retries=1),
        ds.flat_map(explode_later),
        ds.map_batches(explode_all),
        ds.apply(explode_all),
        ds.apply_partitions(explode_all),
    ):
        assert exploded.collect() == expected


def test_a_program_of_a_graph():
    @ad.program
    async def rows(inputs):
        row = {}
        for i in range(3):
            row["i"] = i
            yield row
            yield ad.To(0, row)

    assert ad.from_graph(rows).collect() == [{"i": i} for i in (0, 0, 1, 1, 2, 2)]


def test_elements_that_are_cleared_once_read():
    def elements(text):
        for _, element in ElementTree.iterparse(io.StringIO(text)):
            yield element
            element.clear()

    found = ad.from_iterable(["<a>x<b>y</b></a>"]).flat_map(elements).collect()
    assert [each.text for each in found] == ["y", "x"]


def test_a_function_that_returns_its_state():
    so_far = []

    def history(n):
        so_far.append(n)
        return so_far

    assert ad.range(3).map(history).collect() == [[0], [0, 1], [0, 1, 2]]


def test_the_groups_of_itertools():
    runs = ad.range(1).flat_map(lambda n: itertools.groupby([1, 1, 2, 2, 3]))
    assert runs.map(lambda run: list(run[1]), retries=1).collect() == [[1, 1], [2, 2], [3]]


def new_each_time(lines):
    for line in lines:
        row = json.loads(line)
        row["seen"] = True
        yield row


def marked(records):
    for record in records:
        record["seen"] = True
        yield record


def new_chunks(records):
    chunk = []
    for record in records:
        chunk.append(record)
        if len(chunk) == 2:
            yield chunk
            chunk = []
    yield chunk


def flushed(records):
    held = []
    for record in records:
        held.append(record)
        if len(held) == 2:
            yield from held
            held.clear()


async def dealt(inputs, n):
    async for batch in inputs.batches():
        for record in batch:
            yield ad.To(hash(record) % n, record)


@pytest.mark.parametrize(
    "function",
    [new_each_time, marked, new_chunks, flushed, dealt, lambda r: ((r["id"], tag) for tag in r["tags"])],
)
def test_what_is_left_alone_is_not_copied(function):
    assert analyze(function).refills is Answer.NO
