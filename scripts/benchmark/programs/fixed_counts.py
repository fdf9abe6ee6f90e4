"""on_adryad.py with a hand-picked partition count for every shuffle: `COUNT WORKLOAD DATA OUT`.

It replaces the planner's choice, and without buckets the manager leaves it alone. 0 keeps the defaults.
"""

import runpy
import sys
from pathlib import Path

from adryad.query.physical.planner import Cut, Planner

if count := int(sys.argv.pop(1)):
    Planner.cut_for = lambda *_, **__: Cut(count)  # type: ignore[method-assign]
    Planner.partitions_for = lambda *_, **__: count  # type: ignore[method-assign]

runpy.run_path(str(Path(__file__).with_name("on_adryad.py")), run_name="__main__")
