"""The baseline models to compare an encoder with."""
