"""Records in flight: batches, codecs, keys, and the capture of user code."""
