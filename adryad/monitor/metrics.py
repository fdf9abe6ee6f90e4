"""The cluster's figures, for Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from adryad.wire.messages import DaemonStatus, JobEvent, Status

_OF_DAEMONS: dict[str, tuple[str, Callable[[DaemonStatus], int]]] = {
    "workers": ("Worker processes", lambda each: each.offer.workers),
    "running": ("Attempts in hand", lambda each: each.running),
    "memory_budget_bytes": ("Memory for all its workers", lambda each: each.offer.memory),
    "memory_used_bytes": ("Resident memory of its workers", lambda each: each.gauges.memory_used),
    "scratch_used_bytes": ("Channels that it holds", lambda each: each.gauges.scratch_used),
    "scratch_free_bytes": ("Room on its scratch disk", lambda each: each.gauges.scratch_free),
}


class Metrics(Collector):
    def __init__(self) -> None:
        self._attempts: Counter[str] = Counter()
        self._totals: Counter[str] = Counter(records=0, written_bytes=0, spilled_bytes=0)
        self._status = Status([], [])

    def add(self, event: JobEvent) -> None:
        for attempt in event.attempts:
            self._attempts[attempt.state] += 1
            if attempt.state == "won":
                self._totals.update(
                    records=attempt.records, written_bytes=attempt.written, spilled_bytes=attempt.spilled
                )

    def text(self, status: Status) -> bytes:
        self._status = status
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("adryad_jobs", "Jobs that the manager holds", labels=["state"])
        states = Counter(each.state for each in self._status.jobs)
        for state, count in {"running": 0, "waiting": 0, **states}.items():
            jobs.add_metric([state], count)
        yield jobs
        attempts = CounterMetricFamily("adryad_attempts", "Attempts that have ended", labels=["outcome"])
        for outcome in ("won", "failed", "lost", "stopped"):
            attempts.add_metric([outcome], self._attempts[outcome])
        yield attempts
        for name, total in self._totals.items():
            yield CounterMetricFamily(f"adryad_{name}", "Over all winning attempts", total)
        present: list[DaemonStatus] = [each for each in self._status.daemons if each.state != "lost"]
        yield GaugeMetricFamily("adryad_daemons", "Daemons that have joined", len(present))
        for name, (meaning, read) in _OF_DAEMONS.items():
            family = GaugeMetricFamily(f"adryad_daemon_{name}", meaning, labels=["host", "address"])
            for each in present:
                family.add_metric([each.offer.host, each.offer.place], read(each))
            yield family
