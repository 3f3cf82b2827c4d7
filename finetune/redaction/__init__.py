"""Replacing the spans that a tagger finds, in the format of the file."""
