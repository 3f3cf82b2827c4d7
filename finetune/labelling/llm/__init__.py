"""Labelling by prompting a language model."""
