"""All the torch code."""
