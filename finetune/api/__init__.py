"""Each command as a Python function. The command line only parses its arguments and prints its result."""
