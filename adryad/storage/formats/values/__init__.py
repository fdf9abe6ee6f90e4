"""Value parsing and formatting: numbers, times and flags as text."""
