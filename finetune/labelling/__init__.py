"""From unlabelled text to labels."""
