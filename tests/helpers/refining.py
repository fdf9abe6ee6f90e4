"""Making the manager's rewrites fire on small data, and seeing that they did."""

import json
from collections import Counter
from contextlib import contextmanager

import pytest

import adryad as ad
from adryad.manager.refinement import hot_keys, sizing, trees
from adryad.runtime.attempt import local
from adryad.runtime.shares import Split
from adryad.wire.messages import WHOLE_ITEM

SIZE = "added for the size of the input"
HOT_KEY = "added for a hot key"
COSTLY = "added for costly records"
TREE = "added to merge within a daemon"
REAL_SIZE = "chosen from a real size"


def stop_short(record):
    """Acts as if the manager had asked for a shorter split, which it does only after some time."""
    share = local(Split).share
    if share and share.stop and share.high - share.low > WHOLE_ITEM // 3:
        local(Split).asked_to_stop_short = True
    return record


@contextmanager
def eager_cluster(folder, **options):
    """Yields a function that counts each kind of rewrite since it was last called."""
    path, seen = folder / "stats.json", 0

    def rewrites():
        nonlocal seen
        jobs = json.loads(path.read_text())
        found = Counter()
        for job in jobs[seen:]:
            for name, count in job["refinements"].items():
                found[name.rpartition(": ")[2]] += count
        seen = len(jobs)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizing, "LEAST_WEIGHT", 1)
        patch.setattr(hot_keys, "HOT", 1.1)
        patch.setattr(trees, "WORTH_BYTES", 0)
        patch.setattr(trees, "LEAST_MEMBERS", 2)
        with ad.local(stats=path, **{"workers": 2} | options):
            yield rewrites
