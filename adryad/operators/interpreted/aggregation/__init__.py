"""Aggregation operators, and the states that they fold values into."""
