"""The retry policy: handling failed attempts, broken pipes and channels that cannot be read."""

from msgspec.structs import replace

from adryad.graph.layout import FILE
from adryad.manager import ending, progress
from adryad.manager.faults import suspects
from adryad.manager.model.entries import Demoted
from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Attempt, Gang, Product, Try
from adryad.manager.scheduling import health, placement
from adryad.wire.messages import Failure, Loss

MOST_TRIES = 3
MOST_LOSSES = 6  # Of one product.
MOST_MISHAPS = 20
MOST_BROKEN_PIPES = 3
CAUSE_SECONDS = 2.0  # How long a broken pipe between daemons waits for its writer to report a cause.


def attempt_ended(state: State, attempt: Attempt) -> None:
    within, failure = attempt.within, attempt.failure
    # A broken pipe is a symptom. A writer upstream is about to report the cause, or else to finish.
    if failure and (failure.kind != "lost" or failure.losses or not _cause_may_follow(attempt)):
        _retry(state, attempt)
    elif failure:
        within.broke_at = within.broke_at or state.now
    elif not any(each.is_running for each in within.attempts.values()):
        if within.broke_at is not None:
            _retry_broken(state, within)
        elif within.basis == within.gang.basis():
            progress.won(state, within)
        else:
            restart(state, within)


def end_waits_for_causes(state: State) -> None:
    for within in dict.fromkeys([each.within for each in state.attempts.values() if each.within.broke_at]):
        spread = len({each.machine for each in within.attempts.values()}) > 1
        if spread and within in within.gang.tries and state.now > (within.broke_at or 0) + CAUSE_SECONDS:
            _retry_broken(state, within)


def _retry_broken(state: State, within: Try) -> None:
    state.tally["pipe broke without a cause"] += 1
    _retry(state, next(each for each in within.attempts.values() if each.failure))


def restart(state: State, within: Try) -> None:
    state.tally["gang restarted"] += len(within.attempts) > 1
    state.abandon(within)
    progress.offer(state, within.gang)


def _retry(state: State, attempt: Attempt) -> None:
    gang, machine = attempt.vertex.gang, attempt.machine
    assert attempt.failure
    step = attempt.failure.step or attempt.vertex.stage.name
    failure = replace(attempt.failure, step=step, host=str(machine))
    hopeless = failure.kind == "hopeless"
    if failure.kind == "lost":
        gang.mishaps += not report_losses(state, gang.job, failure, machine)
        hopeless = gang.mishaps >= MOST_MISHAPS
    elif failure.kind == "died" and suspects.note_death(gang, failure):
        state.tally["death explained"] += 1
    elif failure.kind != "stopped":
        failure = suspects.named(failure)
        gang.avoid += (machine,) if len(state.pool.machines) > 1 else ()
        if failure.kind == "misplaced":
            hopeless = all(
                each is machine or each in gang.avoid or each.draining
                for each in placement.may_run(gang, state.pool.machines.values(), soon=True)
            )
        else:
            gang.failures += 1
        hopeless |= gang.failures >= MOST_TRIES
    if not hopeless:
        state.tally[f"retried after {failure.kind}"] += 1
        if attempt.within in gang.tries:
            restart(state, attempt.within)
        if gang.wanted and len(gang.members) > 1 and gang.mishaps >= MOST_BROKEN_PIPES:
            give_up_pipes(state, gang, "their pipes keep breaking")
        elif gang.wanted and len(gang.members) > 1 and _fails_where_it_must_run(state, gang, machine):
            give_up_pipes(state, gang, f"they keep failing on {machine}, and do not fit without it")
        return
    state.abandon(*gang.tries)
    stored = [product.bundles[0] for product in gang.products()]
    if gang.won_on is None and len(gang.members) == 1 and all(bundle.link.enough for bundle in stored):
        # Plain Python would not have got this far if earlier records suffice.
        gang.verdict = failure
        state.tally["failure put off"] += 1
        for bundle in stored:
            progress.check_limit(state, bundle)
    else:
        ending.fail(
            state, gang.job, failure, gang.failures, attempt.vertex if failure.kind != "lost" else None
        )


def _fails_where_it_must_run(state: State, gang: Gang, machine: Machine) -> bool:
    """Whether only its size keeps the gang on a daemon where it has failed twice."""
    failed_twice = gang.avoid.count(machine) > 1
    return failed_twice and 0 < placement.untried_workers(gang, state.pool) < len(gang.members)


def report_losses(state: State, job: Job, failure: Failure, reader: Machine | None) -> bool:
    """A lost input is the producer's loss, not the reader's failure. Says whether any of it was new."""
    blamed: dict[Machine, None] = {}
    for loss in failure.losses:
        product = state.products.get(loss.address)
        holder = _holder_read(product, loss, reader) if product else None
        if product and holder:
            state.drop(product, holder)
            gang = product.vertex.gang
            state.to_replan[gang.job] = None
            state.tally["unreachable" if loss.unreachable else "damaged"] += 1
            product.losses += 1
            gang.avoid += (holder,) if len(state.pool.machines) > 1 else ()
            blamed[holder] = None
            if reader and loss.unreachable:  # Either end may be the one that is cut off.
                blamed[reader] = None
            if product.losses >= MOST_LOSSES:
                cure = f"check the disk and network of {holder}"
                summary = f"{failure.summary}. It was made {MOST_LOSSES} times; {cure}"
                ending.fail(state, job, replace(failure, summary=summary))
    for machine in blamed:
        health.strike(state, machine, "its channels could not be read")
    return bool(blamed)


def _holder_read(product: Product, loss: Loss, reader: Machine | None) -> Machine | None:
    """The daemon whose copy was found wanting. A loss that names no place was on the reader's own disk."""
    for holder in product.holders:
        if holder.offer.place == loss.place if loss.place else reader in (holder, None):
            return holder
    return None


def _cause_may_follow(lost: Attempt) -> bool:
    """Whether a writer still runs at the head of the broken pipes that lead to this attempt."""
    attempts, broken = lost.within.attempts, [lost]
    for reader in broken:
        pipes = [bundle for bundle, _ in reader.vertex.inputs if bundle.link.streams]
        for writer in [attempts[source] for bundle in pipes for source in bundle.sources]:
            if writer.is_running:
                return True
            if writer.failure and writer not in broken:
                broken.append(writer)
    return False


def give_up_pipes(state: State, gang: Gang, why: str) -> None:
    job = gang.job
    names = ", ".join(dict.fromkeys([vertex.stage.name for vertex in gang.members]))
    state.say_once(job, f"the channels between {names} use files instead: {why}")
    state.entries.append(Demoted(job.number, gang.members[0].number))
    state.tally["demoted"] += 1
    state.abandon(*gang.tries)
    job.ready.remove(gang)
    disband(gang)
    state.to_replan[job] = None


def disband(gang: Gang) -> None:
    """Make each member a gang of its own, with files for pipes."""
    job, members = gang.job, gang.members
    gang.members = members[:1]
    if gang.won_on is not None:
        gang.won_on = 0  # No basis matches, so each is made again if anything was made from it.
    for vertex in members[1:]:
        vertex.gang = Gang(job, len(job.gangs), [vertex], gang.won_on, rank=gang.rank)
        job.gangs.append(vertex.gang)
    pipes = [bundle for vertex in members for bundle, _ in vertex.outputs if bundle.link.streams]
    for bundle in dict.fromkeys(pipes):
        bundle.link.transport, bundle.link.streams = FILE, False
        for place, source in enumerate(bundle.sources):
            bundle.products.append(product := Product(source, [bundle], (place, 0, 0)))
            source.outputs[source.outputs.index((bundle, None))] = bundle, product
