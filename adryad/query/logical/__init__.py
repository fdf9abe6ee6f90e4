"""Logical plans: a query as it was written, with a node for each operator."""
