"""Graphs: how they are written, and how they become work for the manager."""
