"""`Aggregator`, the interface of every aggregate function, and `BuiltIn`, the base of adryad's own.

A new one subclasses `BuiltIn`, defines `lift`, `merge` and perhaps `finish`, and is listed in
`adryad/__init__.py` and its stub. The other methods are for speed, types and SQL, and have safe defaults.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from enum import Enum
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

from adryad.records.batches import Records
from adryad.udf.capture import captured
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key, Selector

if TYPE_CHECKING:  # Only the script makes SQL, and workers should start fast.
    from adryad.operators.aggregators.sql import Column
    from adryad.storage.databases.partials import Function

States = dict[Any, Any]  # By key.


class Absent(Enum):
    """The state, or the result, of an aggregator that has met no value and has none to start from."""

    ABSENT = 0


ABSENT = Absent.ABSENT


class Aggregator[R]:
    """An aggregator of your own. `start()` makes a fresh state; `add` and `merge` return the state.

    Values are added, and states merged, in input order; if it is `commutative`, a cluster may merge states
    in any order, which saves more of its network, and any of equal keys such as 1 and 1.0 may name the group.
    Aggregators of one call share each record, so `add` must not change it. A worker holds a table with a
    state for each key, which spills; one state must fit in memory.

    >>> longest = ad.Aggregator(start=int, add=lambda n, word: max(n, len(word)), merge=max)
    >>> ad.from_iterable(["to", "be", "not"]).aggregate(longest)
    3
    """

    selector: Selector  # Picks its values from records.
    arguments: tuple[Any, ...] = ()  # All else that defines it. Other attributes are one table's notes.

    fixed_size = False  # Whether a state stays small, however many values go in.
    reads_values = True
    value_use = ""  # What is done with each value, for `datatypes.check_use`.
    returns_a_value = False  # Whether the result is one of the values, and so has their type.
    result_type: type | None = None  # Otherwise, if it is always the same.
    sql_ignores_order = False  # If not, its SQL may use the column `place`, the row's number.
    database_function: Function | None = None  # What `read_sql`'s database can compute towards it.

    def __init__(
        self,
        *,
        start: Callable[[], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], R] | None = None,
        commutative: bool = False,
    ) -> None:
        given = {"start": start, "add": add, "merge": merge} | ({"finish": finish} if finish else {})
        functions = {name: captured(function, f"Aggregator's `{name}=`") for name, function in given.items()}
        self.selector = Selector.of(None)
        self.arguments = (*map(functions.get, ("start", "add", "merge", "finish")), bool(commutative))

    @classmethod
    def of(cls, selector: Selector, *arguments: Any) -> Self:
        """A new one, from arguments that are already checked."""
        # Workers may be unable to import a user's subclass, which only supplies arguments.
        made: Self = object.__new__(next(x for x in cls.__mro__ if x.__module__.startswith("adryad.")))
        made.selector, made.arguments = selector, arguments
        return made

    def picking(self, selector: Selector) -> Self:
        return self.of(selector, *self.arguments)

    def load(self, vertex: int) -> Self:
        arguments = [each.load(vertex) if hasattr(type(each), "load") else each for each in self.arguments]
        return self.of(self.selector.load(vertex), *arguments)

    def __eq__(self, other: object) -> bool:
        """Equal ones give the same result. By this a loop knows an aggregation again in its next round."""
        if not isinstance(other, Aggregator) or type(other) is not type(self):
            return NotImplemented
        return (self.selector, self.arguments) == (other.selector, other.arguments)

    def __hash__(self) -> int:
        return hash((self.selector, self.arguments))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.selector.part is None else self.selector})"

    @property
    def selectors(self) -> list[Selector]:
        """All that it picks from a record."""
        return [self.selector] if self.reads_values else []

    @property
    def commutative(self) -> bool:
        """Whether its states may be merged in any order."""
        return bool(self.arguments[4])

    # The fold. Each method that takes `States` must enter new keys in the order that it meets them.

    def start(self) -> Any:
        return self.arguments[0]()

    @property
    def merge(self) -> Callable[[Any, Any], Any]:
        """Makes one state of an earlier and a later one, either of which it may change."""
        return self.arguments[2]  # type: ignore[no-any-return]

    def lift(self, values: Records) -> Records:
        """A state for each value alone."""
        start, add = self.arguments[:2]
        return [add(start(), value) for value in values]

    def add_all(self, state: Any, values: Records) -> Any:
        return reduce(self.arguments[1], values, state)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        start, add = self.arguments[:2]
        for key, value in zip(keys, values, strict=True):
            states[key] = add(states[key] if key in states else start(), value)

    def merge_all(self, state: Any, later: Records) -> Any:
        return reduce(self.merge, later) if state is ABSENT else reduce(self.merge, later, state)

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        merge, get, absent = self.merge, states.get, ABSENT
        for key, state in pairs:
            earlier = get(key, absent)
            states[key] = state if earlier is absent else merge(earlier, state)

    def shrink(self, states: Records) -> Records:
        """The same states, as they should travel."""
        return states

    def finish(self, states: Records) -> Records:
        """The result of each state."""
        finish = self.arguments[3]
        return states if finish is None else [finish(state) for state in states]

    # The same fold in DuckDB. States must be those of the fold above, since either may read the other's.

    def sql_input(self, values: Column) -> Column:
        """What to compute for each row, ahead of the grouping."""
        return values

    def sql_state(self, values: Column) -> Column | None:
        """A group's state, from its values. None leaves the work to Python."""
        return None

    def sql_merge(self, states: Column) -> Column | None:
        """A group's state, from its partial states."""
        return self.sql_state(states)

    def sql_finish(self, state: Column) -> Column:
        return state

    # After a database has computed `database_function` for each part of a group.

    def partial_result(self, result: Any, rows: int) -> Any:
        """The value that stands for so many rows."""
        return result

    def of_partial_results(self, selector: Selector) -> Aggregator[R]:
        """The aggregator that gives this one's result from those values."""
        return self.picking(selector)


class BuiltIn[R](Aggregator[R], ABC):
    """An aggregator that makes states of a batch of values at once, and then merges them."""

    commutative = False

    @one_key
    def __init__(self, value: Key = None) -> None:
        self.selector = Selector.of(value)

    @abstractmethod
    def lift(self, values: Records) -> Records: ...

    def start(self) -> Any:
        return ABSENT

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge_all(state, self.lift(values))

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        self.merge_by_key(states, zip(keys, self.lift(values), strict=True))

    def finish(self, states: Records) -> Records:
        return states


Folds = tuple[Aggregator[Any], ...]  # Those of one aggregation.


def fresh_copies(folds: Folds) -> Folds:
    """Copies for one table, since an aggregator takes notes on the values that it meets."""
    return tuple(each.picking(each.selector) for each in folds)


def are_commutative(folds: Folds) -> bool:
    """Whether states may be merged in any order.

    Only if the user says so, even for counts: the first of equal keys, like 1 and 1.0, names the group.
    """
    return all(each.commutative for each in folds) and not all(isinstance(each, BuiltIn) for each in folds)
