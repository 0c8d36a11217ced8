"""Finds the reference's layers in a graph, and those of them that the graph gets wrong."""
