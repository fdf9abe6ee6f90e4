"""How values are folded into states: for all records at once, or by key in a dict."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum
from functools import reduce
from itertools import compress, repeat, starmap
from numbers import Number
from operator import add, gt, itemgetter, lt, mul
from typing import Any

from adryad.records.batches import Records
from adryad.records.keys import canonical, originals
from adryad.records.ordering import comparing, orderable, sort_by
from adryad.records.selectors import Selector

States = dict[Any, Any]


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


class Sum(Fold):
    fixed_size = True

    def merge(self, earlier: Any, later: Any) -> Any:
        return earlier + later

    def lift(self, values: Records) -> Records:
        return list(map(add, repeat(0), values))  # As in sum(): True counts as 1, and text is refused.

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        self.merge_by_key(states, zip(keys, values, strict=True))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        get = states.get
        for key, value in pairs:
            states[key] = get(key, 0) + value

    def start(self) -> Any:
        return 0

    def add_all(self, state: Any, values: Records) -> Any:
        return sum(values, state)


class Count(Sum):
    def lift(self, values: Records) -> Records:
        return [1] * len(values)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        self.merge_by_key(states, zip(keys, repeat(1)))

    def add_all(self, state: Any, values: Records) -> Any:
        return state + len(values)


class Mean(Fold):
    fixed_size = True

    def merge(self, earlier: Any, later: Any) -> Any:
        return earlier[0] + later[0], earlier[1] + later[1]

    def lift(self, values: Records) -> Records:
        return list(zip(map(mul, values, repeat(1)), repeat(1)))  # NumPy's booleans add up only as numbers.

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge_all(state, [(reduce(add, values[1:], values[0] * 1), len(values))])

    def finish(self, states: Records) -> Records:
        # As in sum(), a total of -0.0 is 0.0. Durations cannot be added to 0.
        return [(add(0, total) if isinstance(total, Number) else total) / count for total, count in states]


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


class Collect(Fold):
    def start(self) -> Any:
        return []

    def merge(self, earlier: Any, later: Any) -> Any:
        earlier += later
        return earlier

    def lift(self, values: Records) -> Records:
        return [[value] for value in values]

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge(state, values)


class CountDistinct(Fold):
    def start(self) -> Any:
        return set()

    def merge(self, earlier: Any, later: Any) -> Any:
        earlier.update(later)
        return earlier

    def lift(self, values: Records) -> Records:
        return [{value} for value in canonical(values)]

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge(state, canonical(values))

    def finish(self, states: Records) -> Records:
        return list(map(len, states))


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
