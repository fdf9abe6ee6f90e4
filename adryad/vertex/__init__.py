"""The worker process, and the running of one vertex in it."""
