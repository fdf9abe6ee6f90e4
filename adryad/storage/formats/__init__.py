"""File formats: how each is split, parsed and written."""
