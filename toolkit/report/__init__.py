"""Results as text, metrics, plots and HTML."""
