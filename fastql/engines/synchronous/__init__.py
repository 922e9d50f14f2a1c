"""Engines in which each iteration samples every pair."""
