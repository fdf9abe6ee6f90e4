"""What follows for a job when one of its attempts ends."""

from collections import defaultdict

from msgspec.structs import replace

from adryad.manager.state import Attempt, Bundle, Gang, Job, Machine, Peer
from adryad.wire.messages import Discard, Ended, Failure, Message, Part, Produced, Release, Stop

Mail = list[tuple[Peer, Message]]

MOST_TRIES = 3


class Progress:
    def __init__(self, job: Job, mail: Mail) -> None:
        self._job, self._mail = job, mail

    def finished(self, attempt: Attempt) -> None:
        gang = attempt.vertex.gang
        if not any(each.is_running for each in gang.attempts.values()):
            if lost := next((each for each in gang.attempts.values() if each.failure), None):
                self._retry(lost)
            else:
                self._commit(gang)

    def failed(self, attempt: Attempt) -> None:
        assert attempt.failure
        # A broken pipe is a symptom. A writer upstream is about to report the cause, or else to finish.
        if attempt.failure.kind != "lost" or not _cause_may_follow(attempt):
            self._retry(attempt)

    def _retry(self, attempt: Attempt) -> None:
        gang, failure = attempt.vertex.gang, attempt.failure
        assert failure
        self._stop(gang)
        gang.failures += failure.kind != "stopped"
        if failure.kind != "hopeless" and gang.failures < MOST_TRIES:
            self._job.make_ready(gang)
            return
        gang.verdict = replace(failure, step=failure.step or attempt.vertex.stage.name)
        limited = [bundle for bundle, _ in attempt.vertex.outputs if bundle.link.enough is not None]
        if len(limited) == len(attempt.vertex.outputs):
            # Plain Python would not have got this far if earlier records suffice.
            self._check_limit(limited[0])
        else:
            self._fail(gang)

    def _fail(self, gang: Gang) -> None:
        self._report_end(gang.verdict, gang.failures)

    def _stop(self, gang: Gang) -> None:
        for attempt in gang.attempts.values():
            if attempt.is_running:
                self._mail.append((attempt.machine.peer, Stop(attempt.number)))
            elif attempt.finished:
                self._mail.append((attempt.machine.peer, Discard(attempt.finished.parts)))
        gang.attempts = {}

    def _commit(self, gang: Gang) -> None:
        stats = self._job.stats
        attempts, gang.attempts = gang.attempts, {}
        self._retire(gang)
        for vertex, attempt in attempts.items():
            assert attempt.finished
            stats.spilled_bytes += attempt.finished.spilled_bytes
            for name, amount in attempt.finished.counters.items():
                stats.counters[name] = stats.counters.get(name, 0) + amount
            for (bundle, place), part in zip(vertex.outputs, attempt.finished.parts, strict=True):
                if bundle.link.kind == "shuffle":
                    stats.shuffled_records += part.records
                    stats.shuffled_bytes += part.size
                if not bundle.link.streams:
                    self._written(bundle, place, part, attempt.machine)
        if not self._job.unfinished:
            self._report_end()

    def _written(self, bundle: Bundle, place: int, part: Part, machine: Machine) -> None:
        bundle.parts[place] = part, machine
        if bundle.output is not None:
            self._mail.append((self._job.client, Produced(self._job.number, bundle.output, part)))
        elif not bundle.unread:
            self.discard(bundle)
        elif bundle.link.enough is not None:
            self._check_limit(bundle)
        else:
            bundle.unwritten -= 1
            if not bundle.unwritten:
                self._open(bundle)

    def _open(self, bundle: Bundle) -> None:
        for target in bundle.targets:
            self._unblock(target.gang)

    def _unblock(self, gang: Gang) -> None:
        gang.waiting_for -= 1
        if not gang.waiting_for:
            self._job.make_ready(gang)

    def consumed(self, output: int) -> None:
        self.discard(self._job.outputs[output])
        if gang := self._job.paced_by_client(output + self._job.window):
            self._unblock(gang)

    def _check_limit(self, bundle: Bundle) -> None:
        """Open a bundle as soon as its first sources have written enough, and call off the others."""
        assert bundle.link.enough is not None
        while bundle.whole_prefix < len(bundle.sources) and bundle.prefix_records < bundle.link.enough:
            held, gang = bundle.parts[bundle.whole_prefix], bundle.sources[bundle.whole_prefix].gang
            if not held:
                if gang.verdict:
                    self._fail(gang)
                return
            bundle.whole_prefix += 1
            bundle.prefix_records += held[0].records
        if bundle.unwritten:
            bundle.unwritten = 0
            self._open(bundle)
            for source in bundle.sources[bundle.whole_prefix :]:
                if not source.gang.over:
                    self._stop(source.gang)
                    self._retire(source.gang)

    def _retire(self, first: Gang) -> None:
        """The gang will not run again. Free its inputs, and call off what worked only for it."""
        first.over = True
        retired = [first]
        for gang in retired:
            self._job.unfinished -= 1
            for bundle, _ in [each for vertex in gang.members for each in vertex.inputs]:
                bundle.unread -= 1
                if not bundle.unread:
                    self.discard(bundle)
                    for feeder in [source.gang for source in bundle.sources]:
                        if not feeder.over and not _is_needed(feeder):
                            feeder.over = True
                            self._stop(feeder)
                            retired.append(feeder)

    def discard(self, bundle: Bundle) -> None:
        by_machine: defaultdict[Peer, list[Part]] = defaultdict(list)
        for place, held in enumerate(bundle.parts[: len(bundle.sources)]):  # The rest are other jobs'.
            if held:
                by_machine[held[1].peer].append(held[0])
                bundle.parts[place] = None
        self._mail += [(peer, Discard(parts)) for peer, parts in by_machine.items()]

    def _report_end(self, failure: Failure | None = None, tries: int = 0) -> None:
        if not self._job.ended:
            self._mail.append((self._job.client, Ended(self._job.number, self._job.stats, failure, tries)))
            self.end()

    def end(self) -> None:
        """Stop what still runs, and keep nothing but the job's outputs."""
        job = self._job
        if not job.ended:
            job.ended = True
            for gang in job.gangs:
                self._stop(gang)
            for bundle in job.bundles:
                if bundle.targets:
                    self.discard(bundle)
            self._mail += [(machine.peer, Release(job.number)) for machine in job.machines]
            job.code = b""


def _cause_may_follow(lost: Attempt) -> bool:
    """Whether a writer still runs at the head of the broken pipes that lead to this attempt."""
    attempts, broken = lost.vertex.gang.attempts, [lost]
    for reader in broken:
        pipes = [bundle for bundle, _ in reader.vertex.inputs if bundle.link.streams]
        for writer in [attempts[source] for bundle in pipes for source in bundle.sources]:
            if writer.is_running:
                return True
            if writer.failure and writer not in broken:
                broken.append(writer)
    return False


def _is_needed(gang: Gang) -> bool:
    outputs = [bundle for vertex in gang.members for bundle, _ in vertex.outputs if not bundle.link.streams]
    return any(bundle.unread or bundle.output is not None for bundle in outputs)
