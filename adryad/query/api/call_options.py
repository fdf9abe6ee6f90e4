"""The keywords of `map` and its like for slow, remote and failing functions, such as `Retry`."""

import inspect
import math
import os
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, TypedDict

from adryad.errors import UsageError
from adryad.expressions.language import Expression, constant
from adryad.expressions.operand import term_of
from adryad.introspection import is_async
from adryad.operators.calls.policy import DeadLetterQueue, Policy
from adryad.query.api.arguments import result_type
from adryad.query.logical import recordwise
from adryad.query.logical.plan import Node
from adryad.runtime.retry_after import retry_after
from adryad.settings import whole_number
from adryad.udf.analysis import Analysis, Answer
from adryad.udf.capture import Captured, captured

ENDLESS = 10**9  # More than this would overflow timers and messages.

ExceptionTypes = type[Exception] | tuple[type[Exception], ...]


def _number(value: Any, name: str, *, may_be_zero: bool = False) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) < math.inf
        or not (value or may_be_zero)
    ):
        raise UsageError(
            f"{name} must be a number {'of at least' if may_be_zero else 'above'} 0, not {value!r}"
        )
    return float(value)


@dataclass(frozen=True)
class Retry:
    """Try a call up to `n` more times after the exceptions `on`: classes, or a function that says which.

    The wait starts at `backoff` seconds and doubles, up to a minute; chance takes up to half off each.
    Meanwhile the worker holds the record, and a copy of it if the function may change it.

    `wait(error)` gives the seconds that a service asked for, or `None`. By default it reads `Retry-After`
    from the errors of HTTP clients. Such a wait pauses the whole step and uses up no try, until one call
    has waited for `max_wait` seconds.

    >>> patiently = ad.Retry(5, on=(TimeoutError, ConnectionError), backoff=0.5)
    >>> ad.from_iterable(["1", "2"]).map(int, retries=patiently).collect()
    [1, 2]
    """

    n: int
    on: ExceptionTypes | Callable[[Any], object] = Exception
    backoff: float = 0.1
    _: KW_ONLY
    wait: Callable[[Any], float | timedelta | None] | None = None
    max_wait: float = 3600

    def __post_init__(self) -> None:
        whole_number(self.n, "the number of retries", 0)
        _number(self.backoff, "`backoff`", may_be_zero=True)
        _number(self.max_wait, "`max_wait`")
        if self.wait is not None and (not callable(self.wait) or is_async(self.wait)):
            raise UsageError(
                f"`wait` takes a plain function from an exception to seconds, not {self.wait!r}; "
                "the usual wait between tries is `backoff`"
            )
        if callable(self.on) and not isinstance(self.on, type) and not is_async(self.on):
            return
        kinds = tuple(self.on) if isinstance(self.on, (tuple, list, set)) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise UsageError(
                f"`on` takes a class of exceptions, a tuple of them or a function of one, not {self.on!r}"
            )
        object.__setattr__(self, "on", kinds)


class Quarantine:
    """Put records that fail in a JSON Lines file, and go on. More than `limit` in a job make it fail.

    Each line has the `record`, `step`, `error` and `source`. The file is written as the job ends; until then
    its lines wait on disk, compressed.

    >>> ad.from_iterable(["1", "two"]).map(int, on_error=ad.Quarantine("bad.jsonl", limit=100)).collect()
    [1]
    >>> ad.read_jsonl("bad.jsonl").first()["record"]
    'two'
    """

    def __init__(self, path: str | os.PathLike[str], limit: int | None = None) -> None:
        if not isinstance(path, (str, os.PathLike)) or "://" in os.fspath(path):
            raise UsageError(f"`Quarantine` takes the path of a file on this machine, not {path!r}")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.limit = None if limit is None else whole_number(limit, "`limit`", 0)

    def __repr__(self) -> str:
        return f"Quarantine({self.path!r}, limit={self.limit})"


class CallOptions(TypedDict, total=False):
    concurrency: int | None
    rate: float | None
    workers: int | None
    gpus: int | None
    timeout: float | None
    retries: int | Retry | None
    on_error: Quarantine | None


def dead_letter_queue_of(on_error: Any) -> DeadLetterQueue | None:
    if on_error is not None and not isinstance(on_error, Quarantine):
        raise UsageError(f'`on_error` takes `ad.Quarantine("bad.jsonl")`, not {on_error!r}')
    if not on_error:
        return None
    limit = on_error.limit and min(on_error.limit, sys.maxsize)  # Messages hold no more.
    return DeadLetterQueue(on_error.path, limit, os.urandom(8).hex())


def policy_of(analysis: Analysis, taker: str, options: CallOptions) -> Policy | None:
    """None for a plain function with no keywords, which can join its neighbours in one loop."""
    if unknown := options.keys() - CallOptions.__annotations__.keys():
        raise UsageError(
            f"`{taker}` has no keyword `{min(unknown)}`; it takes {', '.join(CallOptions.__annotations__)}"
        )
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not (awaits := analysis.returns_awaitable is Answer.YES) and not given:
        return None
    retry = given.get("retries", 0)
    is_retried = bool(retry)  # `Retry(0)` still waits when it is told to.
    retry = retry if isinstance(retry, Retry) else Retry(whole_number(retry, "`retries`", 0))
    dead_letter_queue = dead_letter_queue_of(given.get("on_error"))
    checked: dict[str, Any] = {
        name: whole_number(given[name], f"`{name}`", int(name != "gpus"))
        for name in ("concurrency", "workers", "gpus")
        if name in given
    }
    checked |= {name: _number(given[name], f"`{name}`") for name in ("rate", "timeout") if name in given}
    checked = {name: min(value, ENDLESS) for name, value in checked.items()}
    return Policy(
        os.urandom(8).hex(),
        awaits,
        retries=retry.n,
        retry_on=Captured(retry.on, "the exceptions to retry on") if is_retried else None,
        backoff=retry.backoff,
        wait=Captured(retry.wait or retry_after, "the `wait` of `Retry`") if is_retried else None,
        max_wait=min(float(retry.max_wait), ENDLESS),
        dead_letter_queue=dead_letter_queue,
        copies_records=bool(is_retried or dead_letter_queue) and analysis.changes_argument is not Answer.NO,
        **checked,
    )


def step_node(
    source: Node, kind: str, f: Any, options: CallOptions, size: int | None = None, format: str = "list"
) -> Node:
    f = constant(f) if type(f) is tuple and any(isinstance(each, Expression) for each in f) else f
    if isinstance(f, Expression) and kind != "map_batches" and not policy_of(Analysis(), kind, options):
        return recordwise.Steps(run=(recordwise.Step(kind, term_of(f)),)).on(source)
    if isinstance(f, Expression) and kind == "flat_map":
        f = f.fill_none(())  # No records, as in the fused loop.
    gives_many = kind in ("flat_map", "map_batches")
    if inspect.isasyncgenfunction(f) and not gives_many:
        raise UsageError(
            f"`{kind}` needs one result for each record; give a function that yields to `flat_map`"
        )
    function = captured(f, kind, may_await=True)
    assert function.analysis
    policy = policy_of(function.analysis, kind, options)
    # A step with a policy looks at each result itself.
    function.checks.of_result &= not policy
    function.checks.of_items = (
        gives_many and not policy and function.analysis.yields_awaitable is not Answer.NO
    )
    made = result_type(f) if kind == "map" else None
    step = recordwise.Step(kind, function, made)
    if policy:
        return recordwise.Calls(step=step, policy=policy, size=size, format=format).on(source)
    if kind == "map_batches":
        return recordwise.MapBatches(function=function, size=size, format=format).on(source)
    return recordwise.Steps(run=(step,)).on(source)
