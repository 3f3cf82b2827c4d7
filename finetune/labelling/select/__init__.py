"""Which items of a pool to label next."""
