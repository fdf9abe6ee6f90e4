"""The real manager core, among model daemons and clients, under faults that a seed decides."""
