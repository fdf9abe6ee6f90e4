"""Operators for slow, remote or failing functions: limits, timeouts, retries and quarantine."""
