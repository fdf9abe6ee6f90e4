"""Data types, and column expressions: their trees, their functions, and what each means in Python and SQL."""
