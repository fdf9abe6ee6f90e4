"""Dryad, DryadLINQ and MapReduce for Python, on asyncio.

>>> import adryad as ad
>>> ad.range(1000).map(lambda n: n * n).sum()
332833500
"""

import gc as _gc
from random import getstate as _getstate

from adryad.platform import load_bundled_libraries as _load_bundled_libraries

__version__ = "0.2.0"

_load_bundled_libraries()
_random_at_import = _getstate()  # By this, `records/seeded.py` tells the script's draws from its seeds.

# Names load on first use, so that a worker imports only what it runs. `__init__.pyi` lists them too.
_NAMES_BY_MODULE = {
    "client.choice": "connect local",
    "client.graphs": "GraphResult run_graph",
    "errors": "AdryadError BadKeyError CaptureError ChannelLost ClusterError DataError EmptyDataset "
    "GraphError InputNotFound JobFailed OutputExists RemoteError ScratchFull UsageError",
    "expressions.language": "Expression col constant when",
    "graph.language": "Graph merge program",
    "graph.markers": "Batch To",
    "launch.dask_workers": "on_dask",
    "launch.slurm": "on_slurm",
    "map_reduce": "mapreduce",
    "operators.aggregators.base": "Aggregator",
    "operators.aggregators.gathering": "Collect CountDistinct",
    "operators.aggregators.selecting": "First Last Max Min Top",
    "operators.aggregators.sums": "Count Mean Sum",
    "query.api.actions": "Action run together",
    "query.api.call_options": "Quarantine Retry",
    "query.api.database_reader": "read_sql",
    "query.api.dataset": "Dataset",
    "query.api.grouped": "Grouped",
    "query.api.loops": "iterate",
    "query.api.readers": "from_arrow from_graph from_iterable from_pandas range",
    "query.api.file_readers": "read_csv read_files read_json read_jsonl read_parquet read_table read_text",
    "udf.ordering": "desc",
    "runtime.context": "Context context",
    "runtime.inputs": "Inputs",
    "runtime.resources": "per_worker",
    "vertex.stock": "distribute encapsulate",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_OF.keys() - {"range"})  # A star import must not hide Python's own.


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'adryad' has no attribute {name!r}")
    collects = _gc.isenabled()
    _gc.disable()  # Imports make much that lasts, which the collector would go through again and again.
    try:
        value = globals()[name] = getattr(__import__(f"adryad.{_MODULE_OF[name]}", fromlist=[name]), name)
    finally:
        if collects:
            _gc.enable()
    return value


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
