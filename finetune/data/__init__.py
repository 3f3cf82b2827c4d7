"""Records, tag schemes, words, readers and splits: everything about labelled text that needs no model."""
