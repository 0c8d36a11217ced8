"""samerun's commands, one in each file, and the Click code that they share."""
