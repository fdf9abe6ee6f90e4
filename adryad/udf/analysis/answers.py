"""The result of analysing a function: three-valued answers, and the captured state that it changes."""

from enum import Enum
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

if TYPE_CHECKING:
    from adryad.udf.analysis.values import State


class Answer(Enum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"

    def __bool__(self) -> bool:
        raise TypeError("an answer has three values; compare it with one")


class Analysis(Struct, frozen=True):
    changes_argument: Answer = Answer.UNKNOWN
    is_repeatable: Answer = Answer.UNKNOWN  # Whether equal arguments give equal results, at any time.
    returns_awaitable: Answer = Answer.UNKNOWN
    yields_awaitable: Answer = Answer.UNKNOWN  # Whether one is among the items of what it returns.
    catches: Answer = Answer.UNKNOWN  # Whether its own body, helpers aside, can swallow an exception.
    refills: Answer = Answer.UNKNOWN  # Whether it changes an object after it has yielded that.
    returns_state: Answer = Answer.UNKNOWN  # Whether its result holds something that it has captured.
    # What it changes among the values that it has captured. Caches are in none of these.
    carried: tuple[State, ...] = ()  # Later calls read them.
    lost: tuple[State, ...] = ()  # Nothing reads them, so only the script could have a use for the change.
    doubtful: tuple[State, ...] = ()  # They may or may not change.
    lazy: frozenset[State] = frozenset()  # Set on first use, which does not count as a change.
    reached: dict[State, Any] = field(default_factory=dict)  # All that it uses.
    waits_for_other_calls: bool = False  # Until they change what it carries.
    async_loops: frozenset[int] = frozenset()  # The values of `f_lasti` at which its own `async for`s begin.

    @property
    def is_pure(self) -> bool:
        """Whether it may be called at another time, or more or less often, with no other result."""
        return self.changes_argument is Answer.NO and self.is_repeatable is Answer.YES
