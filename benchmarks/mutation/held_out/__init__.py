"""Models kept out of the detector's development. Run them to measure it, never to tune it."""
