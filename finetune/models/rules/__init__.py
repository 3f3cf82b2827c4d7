"""Keywords, patterns and gazetteers that vote."""
