"""Users' counters: sums over a job, like Spark's accumulators."""

from contextvars import ContextVar
from numbers import Integral, Real

from adryad.errors import UsageError
from adryad.introspection import printable
from adryad.wire.counters import Packed, packed

# What the present call has counted, which a checkpoint counts again in place of making the call.
tally: ContextVar[dict[Counter, float] | None] = ContextVar("tally", default=None)


class Counter:
    """A sum over the job. Only the attempt that wins counts, so retries add nothing."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: int | float = 0

    def add(self, amount: float = 1) -> None:
        if type(amount) is not int:
            if not isinstance(amount, Real):
                raise UsageError(f"a counter adds numbers, not {type(amount).__name__}")
            amount = int(amount) if isinstance(amount, Integral) else float(amount)
        self.value += amount
        if (of_call := tally.get()) is not None:
            of_call[self] = of_call.get(self, 0) + amount


class Counters(dict[str, Counter]):
    """One attempt's counters, by name."""

    def __missing__(self, name: str) -> Counter:
        return self.setdefault(name, Counter())

    def packed(self) -> Packed:
        return packed({printable(name): counter.value for name, counter in self.items()})
