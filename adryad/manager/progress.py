"""Handling a gang's success: its readers may start, its inputs may go, and its job may be done."""

from adryad.manager import dead_letters, ending
from adryad.manager.model.entries import Read, Won
from adryad.manager.model.job import Job
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle, Gang, Product, Try
from adryad.manager.refinement import refining
from adryad.manager.scheduling import backups, health, placement
from adryad.wire.messages import Failure, Finished, Produced


def won(state: State, winner: Try) -> None:
    gang, job = winner.gang, winner.gang.job
    reports = [attempt.finished for attempt in winner.attempts.values() if attempt.finished]
    _end_race(state, winner)
    added = []
    if (reached := reports[0].reached) is not None:
        added = refining.after_stopping_short(state, gang.members[0], reached)
        winner.basis = gang.basis()
    missing = [product for product in gang.products() if not product.holders]
    _accept_products(state, winner, reports)
    _heed_reports(state, gang, reports)
    if gang.stale:
        gang.stale = False
        job.stale -= 1
        if not job.stale:
            state.to_replan[job] = None
    if job not in state.to_replan and not job.failed:  # `recovery.py` counts such a job afresh.
        _move_on(state, gang, added, missing)


def _end_race(state: State, winner: Try) -> None:
    """Stop the gang's other tries, once the daemons have been judged by how they did."""
    gang = winner.gang
    gang.tries = tuple([each for each in gang.tries if each is not winner])
    backups.note_result(state, winner)
    state.abandon(*gang.tries)
    health.note_success(state, gang, list(winner.attempts.values()))


def _accept_products(state: State, winner: Try, reports: list[Finished]) -> None:
    gang = winner.gang
    state.entries.append(Won(gang.job.number, gang.members[0].number, winner.basis, reports))
    changed = record(state, gang, winner.basis, reports)
    for attempt in winner.attempts.values():
        for _, product in attempt.vertex.outputs:
            if product:
                state.hold(product, attempt.machine)
        if attempt.finished:
            dead_letters.hand_over(state, gang.job, attempt.finished.dead_letters, attempt.machine)
    for product in changed:
        _changed(state, product)


def _heed_reports(state: State, gang: Gang, reports: list[Finished]) -> None:
    """Say why the checkpoint was of no use, and fail a job that has set too many records aside."""
    job = gang.job
    for vertex, report in zip(gang.members, reports, strict=True):
        if report.recomputed:
            state.say_once(job, f"the checkpoint is not used for {vertex.stage.name}: {report.recomputed}")
        for letters in report.dead_letters:
            if letters.limit is not None and job.dead_letter_counts[letters.path] > letters.limit:
                ending.fail(state, job, Failure("hopeless", letters.step, letters.too_many()))


def _move_on(state: State, gang: Gang, added: list[Gang], written: list[Product]) -> None:
    """`added` take over what the gang left unread. No daemon held `written` before this win."""
    job = gang.job
    for each in added:
        offer(state, each)
    for product in written:
        _written(state, product)
    retire(state, gang)
    for product in gang.products():
        spend(state, product)
    if not job.unfinished and job not in state.to_replan:
        ending.rest(state, job)


def record(state: State, gang: Gang, basis: int, reports: list[Finished]) -> list[Product]:
    """Record a win. Returns the products that differ from those of the gang's last one."""
    changed = []
    gang.won_on = basis
    for vertex, report in zip(gang.members, reports, strict=True):
        for earlier in vertex.won.dead_letters if vertex.won else ():
            gang.job.dead_letter_counts[earlier.path] -= earlier.count
        for letters in report.dead_letters:
            gang.job.dead_letter_counts[letters.path] += letters.count
        for (_, product), part in zip(vertex.outputs, report.parts, strict=True):
            if product:
                before = product.mark
                if product.part:
                    state.drop(product)
                    del state.products[product.part.address]
                    if product.part.digest != part.digest:
                        changed.append(product)
                        product.bundles[0].consumed = False
                else:
                    vertex.stage.written += part.size
                product.part, state.products[part.address] = part, product
                for bundle in product.bundles:
                    if bundle.cut_at is None or product in bundle.in_use():
                        bundle.marks += product.mark - before
        dead_letters.record(state, vertex, report.dead_letters)
        vertex.won = report
    return changed


def _changed(state: State, product: Product) -> None:
    """Whatever has read the earlier records must be made again."""
    own = product.bundles[0]
    job = own.job
    state.tally["changed"] += 1
    if own.output is not None and job.seen:
        why = (
            "they were lost with their daemon, and came out different when they were made again. "
            "The script has results from the first version, so run it again"
        )
        ending.fail(state, job, Failure("hopeless", "keeping persisted records", why))
    elif own.output is not None:
        own.announced = False
        state.tell(job, Produced(job.number, own.output, own.digest, []))
    for bundle in product.bundles:
        readers = [target.gang for target in bundle.targets]
        if bundle.link.enough or any(
            each.tries or (each.won_on is not None and not each.stale) for each in readers
        ):
            state.to_replan[job] = None
    if own.output is not None:
        state.to_replan[job] = None


def _written(state: State, product: Product) -> None:
    for bundle in tuple(product.bundles):
        if bundle.link.enough:
            check_limit(state, bundle)
            if bundle.cut_at is not None and product not in bundle.in_use():
                continue
        bundle.unwritten -= 1
        for merger in refining.after_writing(state, bundle, product) if bundle.link.merge else ():
            offer(state, merger)
        if not bundle.unwritten and bundle.job not in state.to_replan:
            for target in tuple(bundle.targets):
                unblock(state, target.gang)
            if bundle.output is not None:
                ending.announce(state, bundle)


def check_limit(state: State, bundle: Bundle) -> None:
    """Once a bundle's first sources have written enough, the others are called off."""
    cut, awaited = bundle.find_cut()
    if cut != bundle.cut_at:
        state.to_replan[bundle.job] = None
    elif awaited and bundle.unread and (verdict := awaited.vertex.gang.verdict):
        ending.fail(state, bundle.job, verdict, awaited.vertex.gang.failures, awaited.vertex)


def unblock(state: State, gang: Gang) -> None:
    if gang.wanted:
        gang.waiting_for -= 1
        offer(state, gang)


def offer(state: State, gang: Gang) -> None:
    if gang.wanted and not (gang.waiting_for or gang.tries or gang.queued or gang.verdict):
        for each in (gang, *refining.before_start(state, gang)):
            placement.enqueue(each, state.pool, state.now)


def retire(state: State, gang: Gang) -> None:
    if not gang.wanted:
        return
    gang.wanted = False
    gang.job.unfinished -= 1
    for bundle in gang.stored_inputs():
        bundle.unread -= 1
        if not bundle.unread:
            if bundle.unwritten:  # Some of it is being made again, perhaps for this gang alone.
                state.to_replan[gang.job] = None
            for product in bundle.products:
                spend(state, product)


def spend(state: State, product: Product) -> None:
    """Delete a product that nothing needs. On a cluster the latest are spared, to make a loss cheaper."""
    if not product.holders or product.is_needed:
        return
    own = product.bundles[0]
    job = own.job
    if own.output is not None or len(state.pool.machines) < 2 or not job.unfinished:
        state.drop(product)
        return
    job.spent.append(product)
    job.spent_bytes += product.part.size if product.part else 0
    room = max([stage.written for stage in job.stages])
    while job.spent and job.spent_bytes > room:
        oldest = job.spent.popleft()
        job.spent_bytes -= oldest.part.size if oldest.part else 0
        if not oldest.is_needed:
            state.drop(oldest)


def consumed(state: State, job: Job, output: int, digest: int) -> None:
    bundle, window = job.outputs[output], job.submit.window or 0
    if digest == bundle.digest and not bundle.consumed:
        state.entries.append(Read(job.number, output, digest))
        bundle.consumed, bundle.unread = True, 0
        if bundle.unwritten:
            state.to_replan[job] = None
        for product in bundle.products:
            spend(state, product)
    before, job.read = job.read, max(job.read, output + 1)
    for admitted in range(before + window, job.read + window) if job not in state.to_replan else ():
        for gang in job.paced(admitted):
            unblock(state, gang)
