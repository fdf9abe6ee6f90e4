"""Saved failures for `adryad replay`: a zip of a vertex's order, the job's code, and its inputs.

Version 1 also held the script's environment, and any secret in the code.
"""

import asyncio
import io
import os
import shlex
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

import adryad
from adryad.client import foreign_failures, terminal
from adryad.client.redaction import Redactor, Restorer
from adryad.errors import AdryadError, UsageError
from adryad.graph.layout import FILE
from adryad.introspection import printable
from adryad.runtime import modules, process
from adryad.runtime.channels import read_frames
from adryad.settings import state_folder
from adryad.transports import transport
from adryad.wire.messages import Load, Start, Submit, listing_of, parts_in

if TYPE_CHECKING:
    from adryad.transports.fetching import Fetcher

VERSION = 2
MOST_BYTES = 256 << 20
MOST_FILES = 10
MOST_VARIABLES = 10  # In a message.
ABANDONED_SECONDS = 3600


class _Contents(msgspec.Struct):
    version: int
    made_by: str
    start: Start
    code: bytes
    modules: str
    archive: bytes
    script: str = ""
    steps: list[str] = []
    withheld: dict[str, str] = {}  # The variables that a replay may need, and what each stands for.


def _made_by() -> str:
    return f"adryad {adryad.__version__} on Python {process.PYTHON}"


def _folder() -> str:
    return os.path.join(state_folder(), "failures")


async def save(start: Start, steps: list[str], submit: Submit, fetcher: Fetcher | None) -> str:
    """Returns how to replay it, or why it cannot be."""
    if any(not part.address for inlet in start.inlets for part in inlet.channels()):
        return 'It cannot be replayed, as it read a pipe; use via("file") to keep its input'
    try:
        os.makedirs(folder := _folder(), 0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as draft:
            await _write(f"{draft}/archive", start, steps, submit, fetcher)
            os.chmod(f"{draft}/archive", 0o600)  # It holds records.
            path = f"{folder}/{time.strftime('%Y%m%d-%H%M%S')}-{start.job % 16**6:06x}.failure"
            os.rename(f"{draft}/archive", path)
        _tidy(folder)
    except (OSError, AdryadError) as error:
        return f"It was not saved for replay: {error}"
    return f"To run it again here: adryad replay --pdb {shlex.quote(path)}"


def _tidy(folder: str) -> None:
    """Other scripts may be saving and tidying here too."""
    saved = []
    for entry in list(os.scandir(folder)):
        with suppress(OSError):
            if entry.name.endswith(".failure"):
                saved.append((entry.stat().st_mtime_ns, entry.path))
            elif entry.name.startswith(".draft-") and entry.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(entry.path)
    for _, path in sorted(saved)[:-MOST_FILES]:
        with suppress(OSError):
            os.remove(path)


def _within_limit(size: int) -> int:
    if size > MOST_BYTES:
        raise UsageError(f"its code and input are over {MOST_BYTES >> 20} MiB; try `adryad local --debug`")
    return size


async def _write(path: str, start: Start, steps: list[str], submit: Submit, fetcher: Fetcher | None) -> None:
    own_modules = submit.archive
    if not submit.modules:
        with suppress(OSError, AdryadError):  # They are only a fallback.
            own_modules = modules.pack(())[1]
    inlets, size = [], _within_limit(len(submit.code) + len(start.argument) + len(own_modules))
    redactor = Redactor()
    argument, code = redactor.data(start.argument), redactor.data(submit.code)
    own_modules = redactor.archive(own_modules)
    redactor.note_variables_named_in(submit.code, own_modules)
    with zipfile.ZipFile(path, "w") as archive:
        for number, inlet in enumerate(start.inlets):
            channels = inlet.channels()
            with closing(await transport(FILE).create(copy := f"{path}-{number}", len(channels))) as writer:
                for slot, part in enumerate(channels):
                    async for _, frame in read_frames(part, part.port or 0, 0, fetcher):
                        size = _within_limit(size + frame.size)
                        redactor.binary(bytes(frame.payload()))
                        await writer.write((slot,), frame)
                await writer.finish()
            archive.write(copy, f"input-{number}")
            saved = [
                replace(part, transport=FILE, places=(), port=slot) for slot, part in enumerate(channels)
            ]
            inlets.append(replace(inlet, listing=listing_of(saved), ports=0))
        start = replace(start, inlets=inlets, argument=argument, suspects=None)
        contents = _Contents(VERSION, _made_by(), start, code, submit.modules, own_modules)
        contents.script = printable(getattr(sys.modules["__main__"], "__file__", None) or "")
        contents.steps = [printable(redactor.text(each)) for each in steps]
        contents.withheld = {printable(name): printable(what) for name, what in redactor.withheld.items()}
        archive.writestr("contents", msgspec.msgpack.encode(contents))


class _SavedModules:
    """Comes last, so a local job's modules are imported from where they were if they are still there."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return None if path else PathFinder.find_spec(name, [self._folder])


def _remarks_on(contents: _Contents) -> Iterator[str]:
    if contents.made_by != _made_by():
        yield f"it was saved by {contents.made_by}; if this version cannot run it, replay it with that one"
    if unset := [f"{name}: {what}" for name, what in contents.withheld.items() if name not in os.environ]:
        more = [f"and {len(unset) - MOST_VARIABLES:,} more"] * (len(unset) > MOST_VARIABLES)
        advice = (
            "a saved failure holds no secrets and no environment. Set those of these that the vertex needs:"
        )
        yield "\n  ".join([advice, *unset[:MOST_VARIABLES], *more])


def _account_of(path: str, contents: _Contents) -> str:
    start, script, steps = contents.start, contents.script, contents.steps
    if contents.version == 1:
        script, steps = foreign_failures.script_and_steps_in_version_1(contents.code, start.stage)
    lines = [
        f"{path} was saved by {contents.made_by}, and its code cannot run on Python {process.PYTHON}; "
        "replay it with those versions, or run the script again",
        f"It is vertex {start.vertex} of {script or 'a script'}, and failed {start.failures} time(s)",
        *[f"Its steps: {', '.join(steps)}"] * bool(steps),
        *asyncio.run(foreign_failures.inputs_of(start)),
    ]
    if contents.version == 1:
        lines.append("The file holds that script's whole environment, secrets included; delete it once done")
    return "\n".join(lines)


def unpack(path: str, folder: str) -> tuple[Load, Start]:
    """What a worker in this process needs to run it from this folder."""
    try:
        with open(path, "rb") as file:
            # It may be a pipe, as in `ssh host cat FILE | adryad replay /dev/stdin`.
            archive = zipfile.ZipFile(file if file.seekable() else io.BytesIO(file.read()))
            found = msgspec.msgpack.decode(packed := archive.read("contents"))
            if found["version"] not in (1, VERSION):
                raise UsageError(
                    f"{path} was saved in format {found['version']} by {found['made_by']}, and this is "
                    f"{_made_by()}, with format {VERSION}; replay it with that"
                )
            contents = msgspec.msgpack.decode(packed, type=_Contents)
            archive.extractall(folder, [f"input-{number}" for number in range(len(contents.start.inlets))])
    except UsageError:
        raise
    except FileNotFoundError:
        raise UsageError(f"there is no {path}; only the latest {MOST_FILES} failures are kept") from None
    except OSError as error:
        raise UsageError(f"cannot unpack {path}: {error.strerror}") from None
    except zipfile.BadZipFile, KeyError, TypeError, msgspec.DecodeError:
        raise UsageError(f"{path} is not a saved failure; give the file that the job's error names") from None
    start = contents.start
    for number, inlet in enumerate(start.inlets):
        inlet.listing = listing_of(
            [replace(part, copy=f"{folder}/input-{number}") for part in parts_in(inlet.listing)]
        )
    if not contents.made_by.endswith(f" on Python {process.PYTHON}"):
        raise UsageError(_account_of(path, contents))
    for remark in _remarks_on(contents):
        terminal.say(remark)
    restorer = Restorer(contents.withheld)
    start.argument, contents.code = restorer.data(start.argument), restorer.data(contents.code)
    contents.archive = restorer.archive(contents.archive)
    start.outlets, start.suspects = [replace(each, transport=FILE) for each in start.outlets], None
    code = (
        modules.unpack(f"{folder}/modules", "saved", contents.archive, {"saved"}) if contents.archive else ""
    )
    if code and not contents.modules:
        sys.meta_path.append(_SavedModules(code))
    return Load(start.job, contents.code, code if contents.modules else ""), start
