"""Helpers that know nothing of MDPs."""
