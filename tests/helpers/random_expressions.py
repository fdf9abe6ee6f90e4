"""Random tables, and random expressions, each with the plain Python that it should equal."""

import operator
from collections import namedtuple
from datetime import date, datetime
from decimal import Decimal
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq

import adryad as ad

SPACES = "".join(each for each in map(chr, range(0x3001)) if each.isspace())
# SQL answers for all of these itself, unless an operation overflows or raises.
TAME = {
    int: [0, 1, -1, 2, -2, 3, -7, 10, 100_000, -100_000],
    float: [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1024.25],
    str: ["", "a", "b", "ab", "A b", " a  b ", "a,b,,", "it's", '"%_\\', "{0}", "a\0b", "\t\x1c"],
    bool: [True, False],
    Decimal: [Decimal(each) for each in ("0.00", "1.00", "1.50", "0.07", "12.99")],
    date: [date(2024, 2, 29), date(1969, 12, 31), date(2000, 1, 2), date.min, date.max],
    datetime: [
        datetime(2024, 2, 29),
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
        datetime.min,
        datetime.max,
    ],
}
_EDGES = {
    int: [2**31 - 1, -(2**31), 2**53, 2**53 + 1, -(2**53) - 1, 2**61 - 1, 2**63 - 1, -(2**63)],
    float: [nan, nan, inf, -inf, -0.0, -0.0, 0.1, 2.0**53, 2.0**63, -(2.0**63), 1e308, 5e-324],
    str: [
        *("é", "e\u0301", "ß İ", "😀a\uffff", "\u200b\ufeff", SPACES, "x".join(SPACES), "\0", "a\r\n"),
        *("12", "-0", "007", " 1", "1_0", "1.5", "1e3", "٣", "9" * 19, "2024-02-29", "2023-02-29"),
    ],
    Decimal: [Decimal(each) for each in ("-1.50", "-0.01", "9999999999999.99", "-9999999999999.99")],
}
WILD = {kind: values + _EDGES.get(kind, []) for kind, values in TAME.items()}
COLUMNS = {"i": int, "j": int, "x": float, "y": float, "s": str, "t": str, "b": bool, "m": Decimal}
COLUMNS |= {"d": date, "w": datetime}
_ARROW = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_(), date: pa.date32()}
_ARROW |= {Decimal: pa.decimal128(15, 2), datetime: pa.timestamp("us")}


def random_rows(chance, count, values, nones=0.15):
    def cell(kind):
        return None if chance.random() < nones else chance.choice(values[kind])

    return [{"id": n} | {name: cell(kind) for name, kind in COLUMNS.items()} for n in range(count)]


def write_rows(folder, rows, files=1):
    schema = pa.schema({"id": pa.int64()} | {name: _ARROW[kind] for name, kind in COLUMNS.items()})
    folder.mkdir()
    for n in range(files):
        part = rows[len(rows) * n // files : len(rows) * (n + 1) // files]
        pq.write_table(pa.Table.from_pylist(part, schema), folder / f"{n:03}.parquet", row_group_size=2500)
    return folder


Pair = namedtuple("Pair", "expression function")
# `build` makes the expression and `mean` its value, which is `if_none` if an argument is None.
Form = namedtuple("Form", "result arguments build mean if_none")
TAKES_NONE = object()


def _forms():
    def form(result, arguments, build, mean=None, if_none=None):
        return Form(result, arguments, build, mean or build, if_none)

    def method(name, *fixed):
        return lambda value, *rest: getattr(value, name)(*rest, *fixed)

    mixed = [(int, float), (float, int), (float, float)]
    exact = [(Decimal, Decimal), (Decimal, int), (int, Decimal)]
    for op in (operator.add, operator.sub, operator.mul):
        yield form(int, (int, int), op)
        yield from (form(float, each, op) for each in mixed)
        yield from (form(Decimal, each, op) for each in exact)
    yield from (form(float, each, operator.truediv) for each in [*mixed, (int, int)])
    yield from (form(int, (int, int), op) for op in (operator.floordiv, operator.mod) * 2)
    yield from (form(kind, (kind,), op) for kind in (int, float, Decimal) for op in (abs, operator.neg))
    for each in [*mixed, *exact, *((kind, kind) for kind in TAME)]:
        yield from (form(bool, each, getattr(operator, op), None, False) for op in ("lt", "le", "gt", "ge"))
        yield from (form(bool, each, op, None, TAKES_NONE) for op in (operator.eq, operator.ne))
    for kind, values in WILD.items():
        yield form(bool, (kind,), method("is_none"), lambda value: value is None, TAKES_NONE)
        for members in ([], [None], values[:2], [None, *(x for x in values[1::2] if x == x)]):
            yield form(bool, (kind,), method("is_in", members), members.__contains__, TAKES_NONE)
    for kind in (bool, bool, bool, int, float, str, Decimal, list):
        yield form(bool, (kind,), operator.invert, operator.not_, TAKES_NONE)
    casts = {int: (float, str, bool, Decimal), float: (int, str, bool, Decimal), str: (int, date)}
    for to, sources in casts.items():
        yield from (form(to, (each,), method("cast", to), to) for each in sources)
    yield form(date, (str,), method("cast", date), lambda text: datetime.fromisoformat(text).date())
    yield form(date, (datetime,), method("cast", date), datetime.date)
    yield form(datetime, (date,), method("cast", datetime), lambda day: datetime(*day.timetuple()[:3]))
    for kind, names in ((date, "year month day"), (datetime, "year month day hour minute second")):
        yield from (form(int, (kind,), operator.attrgetter(name)) for name in names.split())
        yield form(int, (kind,), method("weekday"))
    yield form(str, (str, str), operator.add)
    yield form(str, (str, str, str), method("replace"))
    yield form(int, (str, str), method("find"))
    yield form(bool, (str, str), method("contains"), operator.contains)
    yield from (form(bool, (str, str), method(name)) for name in ("startswith", "endswith"))
    yield from (form(str, (str,), method(name)) for name in ("lower", "upper", "strip", "lstrip", "rstrip"))
    yield from (form(str, (str, str), method(name)) for name in ("strip", "lstrip", "rstrip"))
    yield from (form(list, each, method("split")) for each in [(str,)] * 6 + [(str, str)] * 6)
    for kind in (str, list):
        yield form(int, (kind,), method("len"), len)
        yield from (form(str, (kind,), operator.itemgetter(n)) for n in (0, 1, -1, -2))
        for bounds in ((1, None), (None, -1), (-2, None), (None, 0), (2, 1), (-9, 2), (1, -3), (9, 12)):
            yield form(kind, (kind,), operator.itemgetter(slice(*bounds)))


FORMS = list(_forms())


def column(*path):
    def pick(record):
        for name in path:
            record = None if record is None else record[name]
        return record

    return Pair(ad.col(*path), pick)


def random_expression(chance, kind, depth, values, columns=None):
    """`columns` has the type at each path into the record."""
    columns = columns or {(name,): each for name, each in COLUMNS.items()}

    def below(kind):
        return random_expression(chance, kind, depth - chance.choice((1, 1, 2)), values, columns)

    if depth <= 0 and kind is not list:
        paths = [path for path, each in columns.items() if each is kind]
        if paths and chance.random() < 0.75:
            return column(*chance.choice(paths))
        value = chance.choice(values[kind])
        return Pair(ad.constant(value), lambda _: value)
    roll = chance.random() if depth > 0 else 1
    if roll < 0.07:
        (test, holds), (a, f), (b, g) = below(bool), below(kind), below(kind)
        if roll < 0.02:
            return Pair(ad.when(test, a), lambda r: f(r) if holds(r) else None)
        return Pair(ad.when(test, a, b), lambda r: f(r) if holds(r) else g(r))
    if roll < 0.12:
        (a, f), (b, g) = below(kind), below(kind)
        return Pair(a.fill_none(b), lambda r: g(r) if f(r) is None else f(r))
    if roll < 0.3 and kind is bool:
        (a, f), (b, g) = below(bool), below(chance.choice((bool, bool, int, str)))
        if roll < 0.21:
            return Pair(a & b, lambda r: bool(f(r) and g(r)))
        return Pair(a | b, lambda r: bool(f(r) or g(r)))
    form = chance.choice([x for x in FORMS if x.result is kind and (depth > 0 or list not in x.arguments)])
    parts = list(map(below, form.arguments))

    def function(record):
        given = []
        for part in parts:
            given.append(part.function(record))
            if given[-1] is None and form.if_none is not TAKES_NONE:
                return form.if_none
        return form.mean(*given)

    return Pair(form.build(*(part.expression for part in parts)), function)


def outcomes(function, records):
    """By position, for the records on which it does not raise."""
    found = {}
    for place, record in enumerate(records):
        try:
            found[place] = function(record)
        except ArithmeticError, ValueError, IndexError:
            continue
    return found
