"""Harmless rewrites: other code for the same function."""
