"""Fault tolerance: what the manager does when an attempt, a daemon or a manager is lost."""
