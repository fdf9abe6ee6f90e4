"""Column expressions: what users write, the terms that it becomes, their types, and their Python and SQL."""
