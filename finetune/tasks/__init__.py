"""What differs by task, one object for each."""
