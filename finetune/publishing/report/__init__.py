"""One self-contained HTML page of a model's scores and mistakes."""
