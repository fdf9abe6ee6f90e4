"""The operators that run a stretch of a query as SQL on DuckDB, and move its rows as Arrow columns.

Each record of their channels is a `Block` of rows. `query/native/` decides where they run.
"""
