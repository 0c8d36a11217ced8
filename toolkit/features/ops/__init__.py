"""Operators one at a time: their cases, whether two backends agree on them, and their times."""
