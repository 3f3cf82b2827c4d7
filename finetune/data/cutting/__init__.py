"""Writing some of a source's rows again, exactly as they stand in it."""
