"""Datasets, their plans, and the way from a plan to a graph."""
