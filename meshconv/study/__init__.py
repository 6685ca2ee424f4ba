"""Tasks, training, metrics and the report."""
