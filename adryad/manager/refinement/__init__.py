"""Policies that change a job's graph while it runs, one to a file. `rewrites.py` makes the changes."""
