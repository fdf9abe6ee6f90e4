"""Values that msgpack has no room for, and messages that cannot be encoded or decoded."""

import json
import math
from decimal import Decimal

import pytest
from cluster_support import Site
from support import PATIENCE

import adryad as ad
from adryad.runtime import attempt
from adryad.wire import messages as m

AMOUNTS = {
    "past 64 bits together": [2**63 - 1] * 3,
    "past 64 bits alone": [2**70, 1, -(2**64)],
    "negative": [-(2**63)] * 3,
    "long": [10**5000, 1, 1],
    "mixed": [2**70, 0.5, 1],
    "infinite": [1e308, 1e308, 1],
    "not a number": [math.inf, -math.inf, 1],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        Site(tmp_path_factory.mktemp("site"), ADRYAD_TOKEN="a token") as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("ADRYAD_TOKEN", "a token")
        site.start_manager("--state", "state", "--dashboard-at", "off")
        site.start_daemon("a")
        yield site


@ad.program
async def count(inputs):
    for name, amounts in AMOUNTS.items():
        ad.context().counter(name).add(amounts[ad.context().index])
    yield


async def test_counters_of_any_size_add_up_as_in_python(site, tmp_path):
    expected = {name: sum(amounts) for name, amounts in AMOUNTS.items() if name != "not a number"}
    options = {name: tmp_path / name for name in ("stats", "report", "checkpoint")}
    for reused in (0, 3):
        async with ad.connect(site.address, **options):
            result = await ad.run_graph(count * 3)
        assert math.isnan(result.counters.pop("not a number"))
        assert (result.counters, result.stats["reused"]) == (expected, reused)
    written = json.loads(options["stats"].read_text(), parse_int=Decimal, parse_constant=pytest.fail)
    assert written[-1]["counters"] == expected | {"not a number": "NaN"}
    assert f"{3 * (2**63 - 1):,}" in options["report"].read_text()


@pytest.mark.parametrize(
    ("spilled", "why"), [(2**64, "could not be sent"), ("much", r"could not be read \(Expected `int`")]
)
def test_a_workers_garbled_message_fails_its_job_with_the_cause(site, spilled, why):
    def garble(number):
        link = attempt.current().link
        link.report(m.Advanced(link.attempt, 0, 0.0, spilled))

    with ad.connect(site.address), pytest.raises(ad.JobFailed, match=f"Advanced message {why}"):
        ad.range(1).map(garble).collect()


def test_a_message_that_the_manager_refuses_is_not_sent_for_ever(site):
    async def ask_nonsense(number):
        link = attempt.current().link
        while True:
            await link.ask(m.WantTickets(link.attempt, "step", 0, 1))

    with ad.connect(site.address), pytest.raises(ad.JobFailed, match="WantTickets message made no sense"):
        ad.range(1).map(ask_nonsense).collect()


def test_a_sum_that_the_manager_cannot_send_fails_the_job_and_nothing_else(site):
    def exaggerate(number):
        attempt.current().metrics.remote_bytes = 2**63

    with ad.connect(site.address):
        with pytest.raises(ad.JobFailed, match="Ended message could not be sent"):
            ad.range(3, partitions=3).map(exaggerate).collect()
        assert ad.range(3).sum() == 3


def test_a_daemon_whose_offer_cannot_be_sent_ends_with_the_cause(site):
    daemon = site.start_daemon("vast", "--memory", f"{2**30}TiB", joins=False)
    assert daemon.process.wait(PATIENCE) == 1
    assert "Joined message could not be sent" in daemon.log
