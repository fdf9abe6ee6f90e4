"""How values are folded into states: for all records at once, or by key in a dict."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import reduce
from itertools import chain, compress, repeat, starmap
from numbers import Number
from operator import add, gt, iadd, ior, itemgetter, lt, mul
from typing import Any

from adryad.operators.interpreted.aggregation import totals
from adryad.operators.interpreted.spilling import SET_SLOT_BYTES, Spill, count_distinct
from adryad.records.batches import BATCH_BYTES, Records, cut, weigh_batch
from adryad.records.keys import canonical, originals
from adryad.runtime.attempt import current
from adryad.transports.spool import Spool
from adryad.udf.ordering import comparing, orderable, sort_by
from adryad.udf.selectors import Selector

States = dict[Any, Any]

FEW_VALUES = 32  # Shorter lists are weighed only now and then.


class Absent(Enum):
    """The state, or the result, of a fold that has met no value and has none to start from."""

    ABSENT = 0


ABSENT = Absent.ABSENT


class Fold(ABC):
    """Each `add_` method must enter new keys in the order that it meets them."""

    fixed_size = False  # Whether a state stays small, however many values go in.
    merge: Callable[..., Any]  # Of an earlier state and a later one.

    @abstractmethod
    def lift(self, values: Records) -> Records:
        """A state for each value alone."""

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        self.merge_by_key(states, zip(keys, self.lift(values), strict=True))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        merge, get, absent = self.merge, states.get, ABSENT
        for key, state in pairs:
            earlier = get(key, absent)
            states[key] = state if earlier is absent else merge(earlier, state)

    def start(self) -> Any:
        return ABSENT

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge_all(state, self.lift(values))

    def merge_all(self, state: Any, later: Records) -> Any:
        return reduce(self.merge, later) if state is ABSENT else reduce(self.merge, later, state)

    def shrink(self, states: Records) -> Records:
        """The same states, as they should travel."""
        return states

    def finish(self, states: Records) -> Records:
        return states


class Reduce(Fold):
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.merge = function

    def lift(self, values: Records) -> Records:
        return values

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        if self.merge is keep_first:
            deque(starmap(states.setdefault, pairs), 0)
        elif self.merge is keep_last:
            states.update(pairs)
        else:
            super().merge_by_key(states, pairs)


def keep_first(earlier: Any, later: Any) -> Any:
    return earlier


def keep_last(earlier: Any, later: Any) -> Any:
    return later


class Extreme(Reduce):
    """`min` or `max`, which keep the first of equals. A NaN is larger than any number."""

    def lift(self, values: Records) -> Records:
        return orderable(values)

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        pairs = list(pairs)
        try:
            super().merge_by_key(states, pairs)
        except TypeError:
            for key, value in pairs:
                with comparing([states.get(key, value), value]):
                    self.merge(states.get(key, value), value)
            raise

    def merge_all(self, state: Any, later: Records) -> Any:
        candidates = later if state is ABSENT else [state, *later]
        with comparing(candidates):
            return self.merge(candidates)

    def finish(self, states: Records) -> Records:
        return originals(states)


class Count(Fold):
    fixed_size = True
    merge = staticmethod(add)

    def lift(self, values: Records) -> Records:
        return [1] * len(values)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        _add_by_key(states, zip(keys, repeat(1)))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        _add_by_key(states, pairs)

    def start(self) -> Any:
        return 0

    def add_all(self, state: Any, values: Records) -> Any:
        return state + len(values)


def _add_by_key(states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
    get = states.get
    for key, value in pairs:
        states[key] = get(key, 0) + value


class Sum(Fold):
    """A state is a total, as `totals` has them."""

    fixed_size = True  # Until it meets a float.
    merge = staticmethod(totals.plus)

    def _has_floats(self, kinds: set[type]) -> bool:
        """Whether any state may be a list of terms, once values or states of these types have gone in."""
        if list in kinds or totals.has_inexact(kinds):
            self.fixed_size = False
        return not self.fixed_size

    def lift(self, values: Records) -> Records:
        if values and type(values[0]) is float and set(map(type, values)) == {float}:
            return [[value] for value in values]
        return _as_numbers(values)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        kinds: set[type] = {int} if totals.are_integers(values) else set(map(type, values))
        if not kinds <= {int, float} and (list in kinds or self._has_floats(kinds)):
            values = _as_numbers(values)
        if not self._has_floats(kinds):
            return _add_by_key(states, zip(keys, values, strict=True))
        get, most = states.get, totals.MOST_TERMS
        for key, value in zip(keys, values, strict=True):
            if type(terms := get(key)) is not list:
                states[key] = [value] if terms is None else [terms, value]
            elif len(terms) < most:
                terms.append(value)
            else:
                states[key] = totals.condensed([*terms, value])

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        pairs = list(pairs)
        later = list(map(itemgetter(1), pairs))
        if self._has_floats(set() if totals.are_integers(later) else set(map(type, later))):
            super().merge_by_key(states, pairs)
        else:
            _add_by_key(states, pairs)

    def start(self) -> Any:
        return 0

    def add_all(self, state: Any, values: Records) -> Any:
        return _total_of(values, state)

    def shrink(self, states: Records) -> Records:
        return states if self.fixed_size else list(map(totals.shortened, states))

    def finish(self, states: Records) -> Records:
        return totals.values_of(states)


def _as_numbers(values: Records) -> Records:
    return list(map(add, repeat(0), values))  # As in sum(): True counts as 1, and text is refused.


def _total_of(values: Records, start: Any) -> Any:
    if type(start) is not list and not totals.is_inexact(type(total := sum(values, start))):
        return total
    return totals.plus(start, totals.condensed(values)) if values else totals.plus(0, start)


class Mean(Fold):
    """A state is a total and a count."""

    fixed_size = True  # Until it meets a float.

    def merge(self, earlier: Any, later: Any) -> Any:
        return totals.plus(earlier[0], later[0]), earlier[1] + later[1]

    def lift(self, values: Records) -> Records:
        kinds = set(map(type, values))
        if kinds == {float}:
            return [([value], 1) for value in values]
        if list in kinds:
            _as_numbers(values)  # Refuses it, or it would pass for a total.
        # NumPy's booleans add up only as numbers.
        return list(zip(values if kinds == {int} else map(mul, values, repeat(1)), repeat(1)))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        get, plus, total = states.get, totals.plus, None
        for key, state in pairs:
            if (earlier := get(key)) is None:
                states[key] = state
            else:
                states[key] = (total := plus(earlier[0], state[0])), earlier[1] + state[1]
        self.fixed_size = self.fixed_size and type(total) is not list

    def add_all(self, state: Any, values: Records) -> Any:
        total, _ = self.lift(values[:1])[0]  # Durations cannot be added to 0.
        return self.merge_all(state, [(_total_of(values[1:], total), len(values))])

    def shrink(self, states: Records) -> Records:
        return states if self.fixed_size else [(totals.shortened(total), count) for total, count in states]

    def finish(self, states: Records) -> Records:
        pairs = zip(totals.values_of(list(map(itemgetter(0), states))), states, strict=True)
        # As in sum(), a total of -0.0 is 0.0.
        return [
            (add(0, total) if isinstance(total, Number) else total) / count for total, (_, count) in pairs
        ]


class Custom(Fold):
    def __init__(
        self,
        start: Callable[[], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Any] | None,
    ) -> None:
        self._start, self._add, self.merge, self._finish = start, add, merge, finish

    def start(self) -> Any:
        return self._start()

    def lift(self, values: Records) -> Records:
        return [self._add(self._start(), value) for value in values]

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        start, add = self._start, self._add
        for key, value in zip(keys, values, strict=True):
            states[key] = add(states[key] if key in states else start(), value)

    def add_all(self, state: Any, values: Records) -> Any:
        return reduce(self._add, values, state)

    def finish(self, states: Records) -> Records:
        return states if self._finish is None else [self._finish(state) for state in states]


class CommutativeCustom(Custom):
    pass


class _SpilledList(list[Any]):
    """The latest values of a state. The earlier ones are in `spill`."""

    spill: Spill


class _SpilledSet(set[Any]):
    """The latest values of a state. `spill` has the others, and may have these too."""

    spill: Spill


class Gathering(Fold):
    """A fold whose state holds the values themselves, so it may lie in scratch, and travel in pieces."""

    _form: Callable[..., Any]
    _spilled_form: type[_SpilledList | _SpilledSet]
    _slot_bytes: int  # What a state takes for each value, beyond the value.

    def __init__(self) -> None:
        self._values = self._probed = self._probed_bytes = 0
        self._spool: Spool | None = None
        self.has_spilled = False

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


class Collect(Gathering):
    _form, _spilled_form, _slot_bytes = list, _SpilledList, 2
    merge = staticmethod(iadd)

    def lift(self, values: Records) -> Records:
        return [[value] for value in values]

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge(state, self._noted(values))

    def finish(self, states: Records) -> Records:
        return [[*each.spill, *each] if type(each) is _SpilledList else each for each in states]


class CountDistinct(Gathering):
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


class Top(Fold):
    """A state holds the best (key, record) pairs as last sorted, then those that came since."""

    def __init__(self, count: int, key: Callable[[Records], Records], largest: bool) -> None:
        self._count, self._key, self._largest = count, key, largest

    def start(self) -> Any:
        return []

    def _trim(self, state: Records) -> Records:
        sort_by(state, list(map(itemgetter(0), state)), self._largest)
        del state[self._count :]
        return state

    def merge(self, earlier: Any, later: Any) -> Any:
        earlier += later
        return self._trim(earlier) if len(earlier) > 2 * self._count + 8 else earlier

    def lift(self, values: Records) -> Records:
        return [[pair] for pair in zip(self._key(values), values, strict=True)]

    def add_all(self, state: Any, values: Records) -> Any:
        keys = self._key(values)
        pairs: Iterable[Any] = zip(keys, values, strict=True)
        if len(state) < self._count or not state:
            state += pairs
            return self._trim(state) if len(state) >= self._count else state
        worst = state[self._count - 1][0]
        with comparing(keys, [worst]):
            better = list(map(lt if self._largest else gt, repeat(worst), keys))
        return self.merge(state, compress(pairs, better))

    def finish(self, states: Records) -> Records:
        return [[record for _, record in self._trim(state)] for state in states]


# For each fold: what picks its values, its class, and that class's arguments.
FoldSpecs = tuple[tuple[Selector, Callable[..., Fold], tuple[Any, ...]], ...]


def are_commutative(specs: FoldSpecs) -> bool:
    """Whether states may be merged in any order.

    Only if the user says so, even for counts: the first of equal keys, like 1 and 1.0, names the group.
    """
    kinds = {make for _, make, _ in specs}
    return CommutativeCustom in kinds and kinds <= {Count, Sum, Mean, CountDistinct, CommutativeCustom}


def make_folds(specs: FoldSpecs) -> list[tuple[Selector, Fold]]:
    return [(value, make(*arguments)) for value, make, arguments in specs]
