"""Generated loops that make dicts or instances from rows of values, without running `__init__`."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from adryad.records.batches import Records


@lru_cache(maxsize=256)
def builder(kind: Any, fields: tuple[Any, ...]) -> Callable[..., Records]:
    """A function from rows of values to records.

    Field names that are data stay data: only identifiers are written into the code.
    """
    numbers = range(len(fields))
    row = "".join(f"v{number}, " for number in numbers)
    display = "{" + ", ".join(f"k{number}: v{number}" for number in numbers) + "}"
    hooked = kind is not dict and any(
        hasattr(inspect.getattr_static(kind, name, None), "__set__") for name in fields
    )
    if kind is dict:
        body = f" return [{display} for {row} in rows]"
    else:
        if not kind.__dictoffset__:
            sets = [f"put(record, k{number}, v{number})" for number in numbers]
        elif hooked or kind.__setattr__ is not object.__setattr__:
            sets = [f"record.__dict__.update({display})"]
        else:
            sets = [f"record.{name} = v{number}" for number, name in enumerate(fields)]
        statements = "; ".join(["record = new(kind)", *sets, "records.append(record)"])
        body = f" records = []\n for {row} in rows: {statements}\n return records"
    scope: dict[str, Any] = {"kind": kind, "new": object.__new__, "put": object.__setattr__}
    scope |= {f"k{number}": name for number, name in enumerate(fields)}
    exec(compile(f"def build(rows):\n{body}", "<adryad codec>", "exec"), scope)
    build: Callable[..., Records] = scope["build"]
    return build
