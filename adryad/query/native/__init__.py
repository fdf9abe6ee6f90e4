"""The columnar provider: it puts SQL in place of operators of a finished physical plan, where it can."""
