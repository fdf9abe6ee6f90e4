"""Steps whose functions are slow, remote or failing: limits, timeouts, retries and quarantine."""
