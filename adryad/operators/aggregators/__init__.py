"""Aggregate functions, such as `ad.Sum`. Each is one class, with its fold, its result type and its SQL."""
