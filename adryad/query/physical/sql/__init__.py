"""The SQL provider, which replaces operators of a physical plan with queries on DuckDB."""
