"""The operators that run aggregators, and their hash tables. The aggregators are in `aggregators/`."""
