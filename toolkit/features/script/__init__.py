"""The `run` recipe: records a user's own training script, and says why two runs of it differ."""
