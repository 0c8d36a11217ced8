"""Reads point clouds in the formats of the field. Nothing is unpickled."""
