"""Judges a pair of which a side can only infer: a graph, or a quantised model."""
