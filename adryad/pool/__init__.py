"""A daemon's pool of worker processes: starting them, and giving them attempts."""
