"""Diagnostics of a worker: why an attempt failed, on which record, and where its time goes."""
