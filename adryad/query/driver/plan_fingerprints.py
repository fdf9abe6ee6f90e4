"""Fingerprints of a logical plan and of its inputs, by which a resumed run knows a write that is done."""

import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import xxhash

from adryad.checkpoint import secrets, variables
from adryad.checkpoint.fingerprints import READS_ARGUMENTS, digest
from adryad.checkpoint.folder import without_places
from adryad.errors import AdryadError, InputNotFound
from adryad.operators.calls.policy import DeadLetterQueue, Policy
from adryad.operators.io.file_reading import input_stamps
from adryad.query.dag import walk
from adryad.query.driver.outputs import Output
from adryad.query.logical import databases, deferred, files
from adryad.query.logical.plan import Node
from adryad.records.pickling import classes
from adryad.runtime import modules
from adryad.storage.commit.staging import folder_name, is_from_commit
from adryad.storage.databases.address import TableName
from adryad.storage.databases.volatile import is_volatile
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url, without_secrets
from adryad.storage.paths import File, Location
from adryad.storage.splits import Piece
from adryad.udf.capture import Captured
from adryad.udf.fingerprints import Fingerprint

Reader = databases.ReadSql | files.ReadFiles | files.ReadTable


class _NodeFingerprint(Fingerprint):
    def __init__(self, plans: PlanFingerprints, *values: Any) -> None:
        self._plans = plans
        super().__init__(*values)

    def persistent_id(self, obj: Any) -> Any:
        if self._plans.hides_volatile and is_volatile(obj):
            return ["volatile"]
        match obj:
            case Node():  # A dataset that a loop's step uses.
                return [self._plans.of(obj)]
            case Captured():
                return [self._plans.of_capture(obj)]
            case Location():
                return [[without_secrets(obj.absolute(each)) for each in obj.patterns]]
            case deferred.PersistState() | DeadLetterQueue() | Policy():
                return [type(obj).__name__]
        return super().persistent_id(obj)


class PlanFingerprints:
    """Versions of packages are left out: an upgrade is no reason to apply a write again."""

    def __init__(self, output: Output, with_times: bool) -> None:
        self._output, self._with_times = output, with_times
        self._tables: dict[str, Callable[..., str | None]] = {}
        self._known: dict[Node, str] = {}
        self.hides_volatile = False
        self._readers = dict.fromkeys(readers_in([output.source]))
        self._checks: dict[str, Callable[[Any], bool]] = {}
        if any(isinstance(each, deferred.Iterate) for each in walk([output.source])):
            self.code()  # Only this finds the datasets that a loop's step uses.
        self.inputs = self._find_inputs()

    def code(self, *, hides_volatile: bool = False) -> str:
        if hides_volatile != self.hides_volatile:
            self.hides_volatile, self._known = hides_volatile, {}
        return self.of_value(self._output.source, self._output.options)

    def is_from(self, name: str, stamp: Any) -> bool:
        """Whether that input is as the write with this stamp left it."""
        return name in self._checks and self._checks[name](stamp)

    def table_versions(self, but: Container[str], *, at_any_size: bool) -> dict[str, str | None]:
        return {name: x(at_any_size=at_any_size) for name, x in self._tables.items() if name not in but}

    def _find_inputs(self) -> dict[str, str | None]:
        """They have the names that they would have as outputs. Nothing tells the version of a table."""
        inputs: dict[str, str | None] = {}
        stamps: defaultdict[str, list[object]] = defaultdict(list)
        for reader in self._readers:
            if isinstance(reader, databases.ReadSql):
                from adryad.storage.databases import contents

                for name, table in _tables_of(reader).items():
                    inputs[name] = None
                    self._checks[name] = partial(contents.still_has, reader.database, table)
                    self._tables[name] = partial(contents.version, reader.database, table)
                continue
            storage = reader.location.storage.fresh()
            for folder, stamp in _stamps(reader, storage, self._with_times):
                stamps[name := folder_name(folder) if folder else "files"].append(stamp)
                if folder:
                    self._checks[name] = partial(is_from_commit, storage, folder)
        return inputs | {name: digest(each) for name, each in stamps.items()}

    def of(self, root: Node) -> str:
        for each in walk([root], self._known.__contains__):
            if each not in self._known:
                arguments = {
                    name: without_places(value) if type(value) is str else value
                    for name, value in each.arguments.items()
                }
                if isinstance(each, Reader):
                    self._readers[each] = None
                inputs = [self._known[source] for source in each.inputs]
                self._known[each] = self.of_value(type(each), arguments, inputs)
        return self._known[root]

    def of_capture(self, captured: Captured) -> str:
        # `define` would also put the script's own modules back as they were.
        with classes.loading(captured.tokens):
            copy = pickle.loads(captured.blob)
        return self.of_value(copy, captured.module_values())

    def of_value(self, *values: Any) -> str:
        found = _NodeFingerprint(self, *values)
        names = {name for code in found.code for name in code.co_names}
        imported = {name for code in found.code for name in modules.imported_by(code)}
        sources = []
        for name, path in modules.behind({x for x in found.modules | imported if not _is_ours(x)})[0]:
            if name.endswith(".py"):
                with open(path, "rb") as file:
                    sources.append(xxhash.xxh3_64_intdigest(file.read()))
        arguments = sys.argv[1:] if names & READS_ARGUMENTS else None
        named = variables.among(found.words - {"_"}) if found.code else {}
        plain = digest((found.of_value(), sources, arguments, named))
        guarded = secrets.guarded(plain, [*found.words, *named.values()]) if found.code else plain
        # Bare, it could be taken for a UUID.
        return f"digest {secrets.sealed({'': guarded}, self._output.name)['']}"


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "adryad"


def readers_in(plans: Iterable[Node]) -> Iterator[Reader]:
    return (each for each in walk(plans) if isinstance(each, Reader))


def outputs_read_by(reader: Reader) -> set[str]:
    """The names that its tables or folders would have as outputs."""
    with suppress(AdryadError, OSError):  # The script may have removed it since.
        if isinstance(reader, databases.ReadSql):
            return set(_tables_of(reader))
        stamps = _stamps(reader, reader.location.storage.fresh(), with_times=False)
        return {folder_name(folder) for folder, _ in stamps if folder}
    return set()


def _tables_of(reader: databases.ReadSql) -> dict[str, TableName]:
    from adryad.storage.databases import contents

    tables = contents.tables_behind(database := reader.database, reader.format.given)
    return {contents.full_name(database, each): each for each in tables}


def _stamps(
    reader: files.ReadFiles | files.ReadTable, storage: Storage, with_times: bool
) -> Iterator[tuple[str | None, object]]:
    """For each file, the output of adryad's that holds it, and something that changes with it."""
    location: Location = reader.location
    if isinstance(reader, files.ReadTable):  # Its parts may all be on daemons.
        yield location.absolute(location.patterns[0]), None

    def stamped(file: File) -> tuple[str | None, object]:
        times = [*input_stamps(storage=storage, item=[Piece(file, 0, None)]).values()] if with_times else None
        return file.notes.output, (without_secrets(file.path), file.size, times)

    with suppress(InputNotFound), ThreadPoolExecutor(files.HEADERS_AT_ONCE) as pool:
        listed = location.files(storage)
        yield from (pool.map if is_url(listed[0].path) else map)(stamped, listed)
