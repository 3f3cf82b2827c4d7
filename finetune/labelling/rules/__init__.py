"""Labelling by keywords, regular expressions and gazetteers."""
