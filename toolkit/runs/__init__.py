"""A run's life: its context, the harness around its job, and reruns."""
