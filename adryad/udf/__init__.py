"""User-defined functions: their capture, source, analysis and fingerprints, and key functions."""
