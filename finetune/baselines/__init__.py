"""The simpler models to compare an encoder with."""
