"""Sampling and updating every pair in each iteration."""
