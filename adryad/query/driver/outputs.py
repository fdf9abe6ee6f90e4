"""The interface of an action's outputs, each of which is a folder or a table of a database."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from adryad.client.cluster import Cluster
from adryad.query.logical.plan import Node
from adryad.records.batches import Records
from adryad.storage.commit.protocol import Participant
from adryad.storage.databases.address import Database
from adryad.storage.paths import Location


@dataclass
class ActionRun:
    """One run of an action, as one of its outputs sees it."""

    cluster: Cluster
    stack: ExitStack  # It unwinds after the run.
    commit: str | None = None  # Its name, if it is logged.
    may_replace: bool = False  # An earlier run of the same command wrote it.
    is_read: bool = False  # By this or an earlier action, which a later run can then not repeat.
    entry_fields: dict[str, Any] = field(default_factory=dict)  # For its `Entry` in the ledger.


class Writing(ABC):
    """An output in one run."""

    plan: Node

    @abstractmethod
    async def gather(self, records: Records) -> None:
        """Take the result of the plan."""

    @abstractmethod
    def participant(self, others: list[Any]) -> Participant:
        """For this and the `others` in the same database."""

    def abandon(self) -> None:  # noqa: B027
        """From another thread: stop, unless the commit has begun."""

    def committed(self) -> None:  # noqa: B027
        pass


class Output(ABC):
    source: Node
    title: str
    name: str  # The same in every run, with no password.
    options: object  # Those that change what is written.
    appends = False
    location: Location | None = None
    database: Database | None = None

    @abstractmethod
    def start(self, run: ActionRun) -> Writing:
        """Whatever is in the way is refused here, before any work."""

    @abstractmethod
    def still_has(self, stamp: Any) -> bool:
        """Whether the write that left this stamp has not been undone."""

    def has_appended(self, stamp: Any, latest: Any) -> bool:
        """Whether the rows of the append that left `stamp` are there. Its run left `latest` last."""
        return False
