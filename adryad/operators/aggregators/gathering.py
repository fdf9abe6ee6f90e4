"""The aggregators whose states hold all their values, and spill: `Collect` and `CountDistinct`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import iadd, ior, itemgetter
from typing import TYPE_CHECKING, Any

from adryad.operators.aggregators.base import BuiltIn, States
from adryad.operators.spilling import SET_SLOT_BYTES, Spill, count_distinct
from adryad.records.batches import BATCH_BYTES, Records, cut, weigh_batch
from adryad.records.keys import canonical
from adryad.runtime.attempt import current
from adryad.transports.spool import Spool

if TYPE_CHECKING:
    from adryad.operators.aggregators.sql import Column

FEW_VALUES = 32  # Shorter lists are weighed only now and then.


class _SpilledList(list[Any]):
    """The latest values of a state. The earlier ones are in `spill`."""

    spill: Spill


class _SpilledSet(set[Any]):
    """The latest values of a state. `spill` has the others, and may have these too."""

    spill: Spill


class Gathering[R](BuiltIn[R]):
    """An aggregator whose state holds the values themselves, so it may spill, and travel in pieces."""

    _form: Callable[..., Any]
    _spilled_form: type[_SpilledList | _SpilledSet]
    _slot_bytes: int  # What a state takes for each value, beyond the value.

    has_spilled = False
    _values = _probed = _probed_bytes = 0
    _spool: Spool | None = None

    def _noted(self, values: Records) -> Records:
        self._values += len(values)
        if len(values) > FEW_VALUES or not self._probed or not self._values % FEW_VALUES:
            self._probed += len(values)
            self._probed_bytes += weigh_batch(values)
        return values

    @property
    def value_bytes(self) -> int:
        """What a value takes in a state, going by those that have gone in."""
        return self._probed_bytes // max(1, self._probed) + self._slot_bytes

    @property
    def bytes_added(self) -> int:
        return self._values * self.value_bytes

    def start(self) -> Any:
        return self._form()

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        pairs = list(pairs)
        self._noted(list(chain.from_iterable(map(itemgetter(1), pairs))))
        super().merge_by_key(states, pairs)

    def spilled(self, state: Any) -> Any:
        """The same state, with its values in scratch."""
        emptied = self._spilled_form()
        self._spool, self.has_spilled = self._spool or current().scratch.spool(), True
        emptied.spill = state.spill if is_spilled(state) else Spill(self._spool)
        emptied.spill.add(list(state))
        state.clear()
        return emptied

    def is_large(self, state: Any) -> bool:
        return is_spilled(state) or len(state) * self.value_bytes > BATCH_BYTES

    def pieces(self, state: Any) -> Iterator[Any]:
        """Small states that merge into this one, in order."""
        return map(self._form, chain(state.spill.read() if is_spilled(state) else (), cut(list(state))))


def is_spilled(state: Any) -> bool:
    return type(state) in (_SpilledList, _SpilledSet)


class Collect(Gathering[list[Any]]):
    """A list of the values, in order. They spill until the list is made, which must fit in memory.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.Collect()).sort().collect()
    [(2, ['to', 'be']), (3, ['not'])]
    """

    _form, _spilled_form, _slot_bytes = list, _SpilledList, 2
    merge = staticmethod(iadd)

    def lift(self, values: Records) -> Records:
        return [[value] for value in values]

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge(state, self._noted(values))

    def finish(self, states: Records) -> Records:
        return [[*each.spill, *each] if type(each) is _SpilledList else each for each in states]

    def sql_state(self, values: Column) -> Column:
        return values.collection(list, f"list({values.sql} ORDER BY place)")

    def sql_merge(self, states: Column) -> Column:
        return states.alike(f"flatten(list({states.sql} ORDER BY place))")


class CountDistinct(Gathering[int]):
    """The exact number of different values. Holds a set of them for each group, which spills.

    >>> ad.from_iterable(["to", "be", "not"]).aggregate(ad.CountDistinct(len))
    2
    """

    commutative = sql_ignores_order = True
    result_type = int
    database_function = "distinct"
    _form, _spilled_form, _slot_bytes = set, _SpilledSet, SET_SLOT_BYTES
    merge = staticmethod(ior)

    def lift(self, values: Records) -> Records:
        return [{value} for value in canonical(values)]

    def add_all(self, state: Any, values: Records) -> Any:
        state.update(self._noted(canonical(values)))
        return state

    def finish(self, states: Records) -> Records:
        if not self.has_spilled:
            return list(map(len, states))
        return [
            count_distinct(self.spilled(each).spill) if is_spilled(each) else len(each) for each in states
        ]

    def sql_state(self, values: Column) -> Column | None:
        return None if values.is_float else values.collection(set, f"list(DISTINCT {values.sql})")

    def sql_merge(self, states: Column) -> Column:
        """Goes straight to the count, which is all that is read of a merged state."""
        members = f"flatten(list({states.sql}))"
        return states.integer(f"list_unique({members}) + (list_count({members}) < len({members}))::BIGINT")
