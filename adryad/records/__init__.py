"""Records in flight: batches, their encoding, keys and partitioning."""
