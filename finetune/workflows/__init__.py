"""Whole jobs: read, fit, score, write."""
