"""Physical plans: operators with their partitions and shuffles, and lowering them to a graph."""
