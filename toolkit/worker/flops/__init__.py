"""Counts a model's operations: by samerun's own counter, and by others'."""
