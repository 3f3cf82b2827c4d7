"""Scores to answers, in NumPy."""
