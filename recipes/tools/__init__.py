"""The commands that make no run."""
