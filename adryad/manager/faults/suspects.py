"""Finding the record that kills a worker. After a death, attempts say which calls they have under way.

Those that were under way at a death are then run alone, and one that dies alone is the cause.
"""

from msgspec.structs import replace

from adryad.manager.model.tasks import Gang
from adryad.wire.messages import Failure

MOST_FRUITLESS = 8  # Deaths in a row that single out no record.


def note_death(gang: Gang, failure: Failure) -> bool:
    """Says whether the step can get past it by itself, so that it does not count against the vertex."""
    known = gang.suspects = gang.suspects or {}
    alone = len(failure.suspects) == 1
    # Records that differ in each attempt, as with a timestamp, are never recognized, and so never passed.
    is_further = alone and all(
        failure.suspects[0].passed > each.passed
        for each in known.values()
        if each.deaths and each.step == failure.suspects[0].step
    )
    for suspect in failure.suspects:
        deaths = known[key].deaths if (key := (suspect.step, suspect.digest)) in known else 0
        known[key] = replace(suspect, deaths=deaths + alone, record="")
    is_retry = alone and known[key].timed_out and known[key].deaths > 1  # `retries=` bounds these.
    gang.fruitless = 0 if (is_further or is_retry) and known[key].digest else gang.fruitless + 1
    handled = any(each.dispensable or each.timed_out for each in failure.suspects)
    return handled and gang.fruitless < MOST_FRUITLESS


def named(failure: Failure) -> Failure:
    if len(failure.suspects) != 1 or not (suspect := failure.suspects[0]).record:
        return failure
    return replace(
        failure, step=suspect.step, summary=f"{failure.summary}. The record was {suspect.record}", suspects=[]
    )
