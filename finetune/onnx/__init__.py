"""Exporting an encoder, and running it without torch."""
