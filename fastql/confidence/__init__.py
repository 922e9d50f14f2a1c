"""Bounds on an error, from samples."""
