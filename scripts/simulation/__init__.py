"""Deterministic simulation: the real manager and daemon cores, under faults that a seed decides."""
