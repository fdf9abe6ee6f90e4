"""Operators on batches of Arrow columns, most of which run as SQL on DuckDB."""

from importlib.util import find_spec

PACKAGES = ("duckdb", "numpy", "pyarrow")


def is_installed() -> bool:
    return all(map(find_spec, PACKAGES))
