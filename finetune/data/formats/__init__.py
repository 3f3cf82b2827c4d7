"""One module for each family of formats. Each yields rows of named cells, and knows nothing of tasks."""
