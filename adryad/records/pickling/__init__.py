"""Pickling the script's own classes and objects, so that records keep their exact types."""
