"""Real clusters to break: for `scripts/chaos`, the benchmarks and the tests."""
