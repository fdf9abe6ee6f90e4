"""The worker process, and all that runs inside it."""
