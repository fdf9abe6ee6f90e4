"""A worker's one connection to DuckDB."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import duckdb


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    options: dict[str, Any] = {
        "threads": 1,
        "temp_directory": "",  # What does not fit goes to Python's operators, which spill to scratch.
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "enable_external_file_cache": False,
        "disabled_optimizers": "join_order,build_side_probe_side",  # The plan has chosen these.
    }
    connection = duckdb.connect(config=options)
    connection.execute("SET enable_progress_bar = false")
    connection.execute("SET parquet_use_page_index = false")  # Some writers' call full pages empty.
    return connection


@contextmanager
def connected(memory: int, /, **tables: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    """The connection, limited to `memory` bytes, with these Arrow tables registered."""
    connection = _connection()
    connection.execute(f"SET memory_limit = '{memory}B'")
    with ExitStack() as stack:
        for name, table in tables.items():
            connection.register(name, table)
            stack.callback(connection.unregister, name)
        try:
            yield connection
        except duckdb.InternalException, duckdb.FatalException:
            _connection.cache_clear()  # It would refuse every later query.
            stack.pop_all()
            raise
