"""The parts of `export`: the texts that an export is checked on, and the check."""
