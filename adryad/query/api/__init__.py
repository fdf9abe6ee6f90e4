"""The public API of queries: `Dataset`, its actions, and the readers and writers."""
