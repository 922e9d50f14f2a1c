"""Exact answers, each with a proven bound on its error."""
