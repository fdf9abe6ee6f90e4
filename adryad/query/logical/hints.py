"""The logical operator `hint`, which corrects the planner's estimates."""

from adryad.query.logical.plan import Node
from adryad.query.physical.plan import (
    Concatenation,
    Physical,
)
from adryad.query.physical.planner import Planner


class Hint(Node, frozen=True):
    """The user's estimates, in place of the planner's."""

    records: int | None
    bytes: int | None
    expensive: bool

    keeps_records = True
    lets_filters_pass = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = source.properties
        if self.records is not None or self.bytes is not None:
            properties = properties.but(may_be_larger=False, may_be_smaller=False)
        if self.records is not None:
            properties = properties.scaled(self.records / max(properties.records, 1)).but(
                records=self.records
            )
        if self.bytes is not None and self.records is None:
            properties = properties.but(
                records=min(properties.records, self.bytes / 8)
                if self.bytes < properties.bytes
                else properties.records
            )
        return Concatenation(
            "hint", properties if self.bytes is None else properties.but(bytes=self.bytes), (source,)
        )
