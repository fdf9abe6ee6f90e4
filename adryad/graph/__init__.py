"""Dataflow graphs: their language, and their translation into tasks for the manager."""
