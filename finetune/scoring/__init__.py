"""Gold and predictions to a report."""
