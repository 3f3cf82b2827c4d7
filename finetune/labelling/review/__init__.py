"""Uncertain labels go out to a person, and the corrections come back."""
