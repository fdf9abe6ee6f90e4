"""Describes a saved failure whose code is for another Python, and so cannot be loaded."""

import io
import os
import pickle
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from adryad.runtime.channels import read_frames
from adryad.storage.filesystems import urls
from adryad.wire.messages import Start

MOST_SHOWN = 5


class _Inert:
    """Stands for any class or function, and only keeps what it is given."""

    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any, **named: Any) -> _Inert:
        self = super().__new__(cls)
        self.arguments, self.state = (*arguments, *named.values()), None
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *items: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = _ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})


def _outline(pickled: bytes) -> Any:
    return _InertUnpickler(io.BytesIO(pickled)).load()


def script_and_steps_in_version_1(code: bytes, stage: int) -> tuple[str, list[str]]:
    """Later versions store them apart from the code."""
    with suppress(Exception):
        environment, stages = _outline(code)
        names = [member.arguments[0].state["name"] for member in stages[stage]]
        return environment.state["script"], list(filter(None, names))
    return "", []


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and (os.path.isabs(value) or urls.is_url(value)):
        yield urls.without_secrets(value)
    elif isinstance(value, _Inert):
        yield from _paths_in((value.arguments, value.state))
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(each)


async def inputs_of(start: Start) -> list[str]:
    """A line for its files, and one for the records of each input."""
    lines = []
    with suppress(Exception):
        if paths := list(dict.fromkeys(_paths_in(_outline(start.argument)))):
            lines.append(f"Its {len(paths):,} file(s): {_first(paths[: MOST_SHOWN + 1])}")
    for number, inlet in enumerate(start.inlets, 1):
        count, shown = 0, list[str]()
        for part in inlet.channels():
            async for _, frame in read_frames(part, part.port or 0):
                count += frame.records
                with suppress(Exception):  # Such as records of the script's own classes.
                    shown += map(
                        reprlib.repr, frame.decode()[: MOST_SHOWN + 1] if len(shown) <= MOST_SHOWN else ()
                    )
        lines.append(f"Its input {number} has {count:,} record(s){': ' * bool(shown)}{_first(shown)}")
    return lines


def _first(items: list[str]) -> str:
    return ", ".join(items[:MOST_SHOWN] + ["..."] * (len(items) > MOST_SHOWN))
