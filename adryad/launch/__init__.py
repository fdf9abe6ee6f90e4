"""Starting daemons on a scheduler that people already have."""
