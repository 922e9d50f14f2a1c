"""Exact solves, graph searches and confidence bounds."""
