"""Committing output, so that it appears whole or not at all."""
