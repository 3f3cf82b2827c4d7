"""Tricks that make a device faster, and the check of each against the plain path."""
