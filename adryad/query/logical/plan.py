"""The logical plan: a query as it was written, as a DAG with one class of `Node` for each operator."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from adryad.expressions.datatypes import DataType
from adryad.expressions.terms import Path, Term
from adryad.graph.contention import captures_in
from adryad.query.dag import walk
from adryad.query.logical.field_paths import WHOLE
from adryad.udf.analysis import Answer
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.operators.calls.policy import DeadLetterQueue
    from adryad.query.logical.outline import Outline
    from adryad.query.physical.plan import Physical
    from adryad.query.physical.planner import Planner

type Infer = Callable[[], DataType]  # Finds a node's data type, which may open files.
type Pruned = tuple[Node, list[set[Path]]]

serials = itertools.count()


class Node(Struct, frozen=True, eq=False, kw_only=True, weakref=True):
    """One operator of a query. A subclass declares its arguments as fields, and must define `plan`.

    All else that it may declare is for the optimizer and the type checks, and each default is the safe one.
    Nodes compare by identity. They are structs because dataclasses would slow the start of every script.
    """

    inputs: tuple[Node, ...] = ()
    serial: int = field(default_factory=serials.__next__)  # Tells what was written before a loop began.

    # It gives records of its inputs, unchanged, and looks at nothing in them but its selectors.
    keeps_records: ClassVar[bool] = False
    # A filter gives the same records ahead of it as after it.
    lets_filters_pass: ClassVar[bool] = False
    # It only moves records between partitions: to where their keys belong, or to spread them.
    shuffles: ClassVar[Literal["by key", "evenly"] | None] = None
    # It streams each partition, so it reads only as far as its reader does.
    is_recordwise: ClassVar[bool] = False
    # Given one partition, it calls its function on each record in turn, so the function may be stateful.
    calls_in_order: ClassVar[bool] = False
    # With the same inputs and repeatable functions, it gives the same records each time.
    is_repeatable: ClassVar[bool] = True

    def on(self, *inputs: Node) -> Self:
        """The same operator, reading these inputs."""
        return self if inputs == self.inputs else replace(self, inputs=inputs)

    def but(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def plan(self, planner: Planner, /, *inputs: Any, **_: Any) -> Physical:
        """The physical plan, given that of each input."""
        raise NotImplementedError

    # Types

    @property
    def has_dtype(self) -> bool:
        """Whether `dtype` may know an answer. If not, no file is opened to learn its inputs' types."""
        return self.keeps_records or type(self).dtype is not Node.dtype

    def dtype(self, /, *inputs: Any, **_: Any) -> DataType:
        """The data type of its records, given that of each input. None is unknown."""
        return inputs[0] if self.keeps_records and len(set(inputs)) == 1 else None

    @property
    def record_inputs(self) -> tuple[Node, ...]:
        """The inputs whose fields may be in its records."""
        return self.inputs

    def outline(self, given: Outline, infer: Infer) -> Outline:
        """The Arrow types of its fields, given those of its `record_inputs` together."""
        if not self.inputs:
            return given.typed(infer())
        return given if self.keeps_records else given.partial()

    def selectors(self) -> Iterator[tuple[int, Selector]]:
        """Its keys and values, each with the number of the input that it picks from."""
        for given in self.arguments.values():
            if isinstance(given, Selector | Order):
                yield 0, given.selector if isinstance(given, Order) else given

    def expressions(self) -> Iterator[tuple[int, Term, str]]:
        """The expressions to check: each with the number of its input, and what is done with its value."""
        return ((side, term, "") for side, each in self.selectors() for term in each.expressions)

    # Pushing projections and limits down

    def prune(self, used: set[Path]) -> Pruned:
        """A node that gives at least the `used` parts of its records, and what it needs of each input.

        What its `selectors` pick is added to that.
        """
        return self, [used if self.keeps_records and not self.functions else {WHOLE} for _ in self.inputs]

    @property
    def is_one_for_one(self) -> bool:
        """Whether it gives one record for each of its inputs', in their order."""
        return False

    def prefix_needed(self, count: int) -> int | None:
        """How many records of each input give its first `count`, where a limit ahead of it would pay."""
        return None

    # The user's functions

    @property
    def functions(self) -> list[Captured]:
        """The functions that it calls. Each carries its `analysis`."""
        return [each for each in captures_in(tuple(self.arguments.values())) if each.analysis]

    @property
    def stateful_functions(self) -> list[Captured]:
        return stateful_in(tuple(self.arguments.values()))

    @property
    def may_be_reordered(self) -> bool:
        """Whether its functions would see and leave the same, were a filter to run on its other side."""
        return all(
            each.analysis and each.analysis.changes_argument is Answer.NO and not each.checks.carried
            for each in self.functions
        )

    def isolate_state(self) -> Node:
        """An equal plan, in which each stateful function is in a node that `calls_in_order`, if it can be."""
        return self

    @property
    def quarantine(self) -> DeadLetterQueue | None:
        """Where it puts records that fail."""
        return None

    # Describing it

    @property
    def arguments(self) -> dict[str, Any]:
        """The fields that its class declares, for what treats all nodes alike: digests, and `explain`."""
        return {name: getattr(self, name) for name in self.__struct_fields__[:-2]}

    @property
    def operator_name(self) -> str:
        return re.sub(r"\B([A-Z])", r"_\1", type(self).__name__).lower()

    def __str__(self) -> str:
        shown = [f"{name}={x}" for name, x in self.arguments.items() if x is not None and x is not False]
        return f"{self.operator_name}({', '.join(shown)})"

    def __repr__(self) -> str:
        return f"<{self}>"  # Not its inputs, which may go back a long way.


def stateful_in(value: object) -> list[Captured]:
    """The functions in a node's field that carry state from one call to the next."""
    return [each for each in captures_in(value) if each.checks.carried]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    results = dict(replacements)
    for current in walk(roots, replacements.__contains__):
        if current not in results:
            results[current] = current.on(*[results[each] for each in current.inputs])
    return [results[root] for root in roots]
