import json
import os
import signal
from contextlib import ExitStack
from functools import cache

import pytest

import adryad as ad

for name in [name for name in os.environ if name.startswith("ADRYAD_") and name != "ADRYAD_PORTABLE"]:
    del os.environ[name]
# Background jobs ignore Ctrl-C, and nohup's ignore a hangup. The tests' scripts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tokens, saved failures and the tables on daemons' disks stay out of the user's own folders."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture(scope="session")
def stats_path(tmp_path_factory):
    return tmp_path_factory.mktemp("stats") / "stats.json"


@pytest.fixture(scope="session", autouse=True)
def cluster(private_home, stats_path):
    """The default cluster. A test that needs other options opens its own `with ad.local(...)`."""
    with ad.local(workers=2, stats=stats_path):
        yield


@pytest.fixture(scope="session")
def servers():
    """Call it with a server's context manager. Each starts when it is first asked for."""
    with ExitStack() as stack:
        yield cache(lambda start: stack.enter_context(start()))


@pytest.fixture
def jobs(stats_path):
    """Call it for the stats of the jobs that this test has run on the default cluster."""
    before = len(json.loads(stats_path.read_text()))
    return lambda: json.loads(stats_path.read_text())[before:]
