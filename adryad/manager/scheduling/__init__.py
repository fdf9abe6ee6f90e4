"""Scheduling: which vertex runs next, where, and within which limits."""
