"""Operators on Arrow columns, which run a fragment of a query as SQL on DuckDB."""
