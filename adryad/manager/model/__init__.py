"""The manager's state: jobs, their tasks and channels, daemons, and the journal's entries."""
