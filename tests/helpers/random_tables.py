"""Random queries of expressions, each built beside the list that plain Python makes of it."""

from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal

from random_expressions import COLUMNS, Pair, column, outcomes, random_expression

import adryad as ad

MOST_ROWS = 3000


def as_key(value):
    if isinstance(value, tuple):
        return tuple(map(as_key, value))
    return "NaN" if value != value else value


def in_order(value):
    return (True, 0) if value != value else (False, value)


def grouped(rows, key):
    """(the first of the equal keys, their rows)"""
    groups = {}
    for row in rows:
        groups.setdefault(as_key(key(row)), (key(row), []))[1].append(row)
    return list(groups.values())


def joined(lefts, rights, key, other_key, how, match_none=True):
    def may_match(key):
        return match_none or None not in (key if isinstance(key, tuple) else (key,))

    index = {as_key(found): rows for found, rows in grouped(rights, other_key) if may_match(found)}
    if how in ("semi", "anti"):
        return [row for row in lefts if (as_key(key(row)) in index) == (how == "semi")]
    lone = [None] * (how in ("left", "outer"))
    pairs = [(row, other) for row in lefts for other in index.get(as_key(key(row)), lone)]
    matched = {id(other) for _, other in pairs}
    return pairs + [(None, row) for row in rights if how in ("right", "outer") and id(row) not in matched]


def _unsigned(value):
    if isinstance(value, dict):
        return {name: _unsigned(each) for name, each in value.items()}
    if isinstance(value, (tuple, list)):
        return type(value)(map(_unsigned, value))
    return abs(value) if isinstance(value, (float, Decimal)) and value == 0 else value


@dataclass(frozen=True)
class Table:
    dataset: ad.Dataset
    rows: list
    columns: dict  # The type at each path into a record.
    ordered: bool = True
    signs_known: bool = True  # Which of 0.0 and -0.0 stands for both depends on the order.

    def check(self, records):
        got, expected = (
            [repr(row if self.signs_known else _unsigned(row)) for row in each]
            for each in (records, self.rows)
        )
        if self.ordered:
            assert got == expected
        else:
            got, expected = Counter(got), Counter(expected)
            assert (got - expected, expected - got) == ({}, {})


class Queries:
    def __init__(self, chance, values, sources):
        self.chance, self.values = chance, values
        columns = {("id",): int} | {(name,): kind for name, kind in COLUMNS.items()}
        self.made = [Table(ad.read_parquet(path), rows, columns) for path, rows in sources]

    def grow(self, steps):
        table = self.chance.choice(self.made)
        for _ in range(steps):
            moves = (self.filter, self.select, self.words, self.concat, self.layout, self.distinct, self.sort)
            move = self.chance.choice((*moves, *(self.join, self.aggregate) * 2, self.count, self.position))
            if len((grown := move(table)).rows) in range(1, MOST_ROWS) or self.chance.random() < 0.1:
                self.made.append(table := grown if len(grown.rows) < MOST_ROWS else table)
        return table

    def pick(self, table, kind, depth=None, fill=False):
        """An expression that raises for no row, or now and then its function."""
        while True:
            levels = self.chance.choice((0, 0, 1, 2)) if depth is None else depth
            pair = random_expression(self.chance, kind, levels, self.values, table.columns)
            if fill:
                value, inner = self.chance.choice(self.values[kind]), pair.function
                pair = Pair(
                    pair.expression.fill_none(value),
                    lambda row, inner=inner, value=value: value if inner(row) is None else inner(row),
                )
            if len(outcomes(pair.function, table.rows)) == len(table.rows):
                is_opaque = kind is not list and self.chance.random() < 0.03
                return Pair(pair.function, pair.function) if is_opaque else pair

    def kinds(self, most=2):
        return self.chance.choices([*self.values, int, float, str], k=self.chance.randint(1, most))

    def key(self, table, kinds):
        expressions, functions = zip(*(self.pick(table, kind) for kind in kinds), strict=True)
        if len(kinds) == 1:
            return Pair(expressions[0], functions[0])
        return Pair(expressions, lambda row: tuple(each(row) for each in functions))

    def filter(self, table):
        expression, function = self.pick(table, bool, 2)
        return replace(table, dataset=table.dataset.filter(expression), rows=[*filter(function, table.rows)])

    def select(self, table):
        kinds = {f"v{n}": kind for n, kind in enumerate(self.kinds(6))}
        picks = {name: self.pick(table, kind) for name, kind in kinds.items()}
        return replace(
            table,
            dataset=table.dataset.select(**{name: each.expression for name, each in picks.items()}),
            rows=[{name: each.function(row) for name, each in picks.items()} for row in table.rows],
            columns={(name,): kind for name, kind in kinds.items()},
        )

    def words(self, table):
        expression, function = self.pick(table, list)
        rows = [word for row in table.rows for word in function(row) or ()]
        return replace(table, dataset=table.dataset.flat_map(expression), rows=rows, columns={(): str})

    def concat(self, table):
        other = self.filter(self.chance.choice([x for x in self.made if x.columns == table.columns]))
        dataset, rows = table.dataset.concat(other.dataset), table.rows + other.rows
        known = table.signs_known and other.signs_known
        return Table(dataset, rows, table.columns, table.ordered and other.ordered, known)

    def layout(self, table):
        if self.chance.random() < 0.5:
            return replace(table, dataset=table.dataset.persist())
        key = self.key(table, self.kinds()).expression
        return replace(table, dataset=table.dataset.hash_partition(key, n=3), ordered=False)

    def position(self, table):
        dataset, rows, count = table.dataset, table.rows, self.chance.randrange(40)
        moves = [
            lambda: (dataset.repartition(count % 4 + 1), rows),
            lambda: (dataset.reverse(), rows[::-1]),
            lambda: (dataset.limit(count), rows[:count]),
            lambda: (dataset.skip(count), rows[count:]),
        ]
        dataset, rows = self.chance.choice(moves if table.ordered else moves[:2])()
        return replace(table, dataset=dataset, rows=rows)

    def regrouped(self, table, dataset, rows, columns):
        return Table(dataset, rows, columns, False, table.signs_known and table.ordered)

    def distinct(self, table):
        expression, function = self.key(table, kinds := self.kinds())
        if table.ordered and self.chance.random() < 0.6:
            rows = [rows[0] for _, rows in grouped(table.rows, function)]
            return replace(table, dataset=table.dataset.distinct(expression), rows=rows, ordered=False)
        expression, function = self.key(table, kinds[:1])
        rows = [key for key, _ in grouped(table.rows, function)]
        return self.regrouped(table, table.dataset.map(expression).distinct(), rows, {(): kinds[0]})

    def sort(self, table):
        parts = [(self.pick(table, kind, fill=True), self.chance.random() < 0.4) for kind in self.kinds(3)]
        reverse, rows = self.chance.random() < 0.3, table.rows
        for part, turned in reversed(parts):
            rows = sorted(rows, key=lambda row, f=part.function: in_order(f(row)), reverse=turned != reverse)
        key = tuple(ad.desc(part.expression) if turned else part.expression for part, turned in parts)
        dataset = table.dataset.sort(key if len(key) > 1 else key[0], reverse=reverse)
        if table.ordered and self.chance.random() < 0.4:
            dataset, rows = dataset.limit(count := self.chance.randrange(30)), rows[:count]
        return replace(table, dataset=dataset, rows=rows)

    def key_columns(self, kinds):
        return {(0, n): kind for n, kind in enumerate(kinds)} if len(kinds) > 1 else {(0,): kinds[0]}

    def count(self, table):
        expression, function = self.key(table, kinds := self.kinds())
        rows = [(key, len(rows)) for key, rows in grouped(table.rows, function)]
        columns = self.key_columns(kinds) | {(1,): int}
        return self.regrouped(table, table.dataset.count_by(expression), rows, columns)

    def aggregator(self, table):
        """With what it makes of a list of rows, and the type of that."""
        (kind,), number = self.kinds(1), self.chance.choice((int, bool, Decimal))
        choices = [
            (lambda _: ad.Count(), kind, False, len, int),
            (ad.Sum, number, True, sum, int if number is bool else number),
            (ad.Mean, number, True, lambda xs: sum(xs[1:], xs[0] * 1) / len(xs), None),
            (ad.Min, kind, True, lambda xs: min(xs, key=in_order), kind),
            (ad.Max, kind, True, lambda xs: max(xs, key=in_order), kind),
            (ad.CountDistinct, kind, False, lambda xs: len(set(map(as_key, xs))), int),
            (ad.First, kind, False, lambda xs: xs[0], kind),
            (ad.Last, kind, False, lambda xs: xs[-1], kind),
            (ad.Collect, kind, False, list, None),
        ]
        make, taken, fill, fold, result = self.chance.choice(choices if table.ordered else choices[:6])
        expression, function = self.pick(table, taken, 0 if taken is Decimal else None, fill)
        return make(expression), lambda rows: fold([*map(function, rows)]), result

    def aggregate(self, table):
        expression, function = self.key(table, kinds := self.kinds())
        groups, by_key = grouped(table.rows, function), table.dataset.group_by(expression)
        aggregator, fold, kind = self.aggregator(table)
        if self.chance.random() < 0.5:
            columns = self.key_columns(kinds) | ({(1,): kind} if kind else {})
            rows = [(key, fold(rows)) for key, rows in groups]
            return self.regrouped(table, by_key.aggregate(aggregator), rows, columns)
        other, other_fold, other_kind = self.aggregator(table)
        dataset = by_key.aggregate(**{(one := f"a{len(self.made)}"): aggregator, "z" + one: other})
        dataset = dataset.select(p=one, q="z" + one)
        rows = [{"p": fold(rows), "q": other_fold(rows)} for _, rows in groups]
        columns = {path: each for path, each in ((("p",), kind), (("q",), other_kind)) if each}
        return self.regrouped(table, dataset, rows, columns or {("none",): None})

    def join(self, table):
        other, kinds = self.chance.choice(self.made), self.kinds()
        if len(table.rows) * len(other.rows) > 100 * MOST_ROWS:
            return table
        keys = self.key(table, kinds), self.key(other, kinds)
        if self.chance.random() < 0.3 and ("id",) in other.columns:
            keys = self.key(table, [int]), column("id")
        how = self.chance.choice(("inner", "left", "right", "outer", "semi", "anti"))
        match_none = self.chance.random() < 0.5
        broadcast = None if how in ("right", "outer") else self.chance.choice((None, True, False))
        dataset = table.dataset.join(
            other.dataset,
            *(key.expression for key in keys),
            how=how,
            match_none=match_none,
            broadcast=broadcast,
        )
        # Copies, so that each row is told from its repeats.
        rights = [[row] for row in other.rows]
        rows = joined(table.rows, rights, keys[0].function, lambda x: keys[1].function(x[0]), how, match_none)
        columns = table.columns
        if how not in ("semi", "anti"):
            rows = [(left, right and right[0]) for left, right in rows]
            columns = {
                (side, *path): kind
                for side, each in enumerate((table, other))
                for path, kind in each.columns.items()
            }
        return Table(dataset, rows, columns, False, table.signs_known and other.signs_known)
