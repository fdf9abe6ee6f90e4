"""Plans columnar execution: replaces operators of a physical plan with SQL queries on DuckDB."""
