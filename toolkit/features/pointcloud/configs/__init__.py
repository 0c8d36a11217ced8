"""Reads Pointcept's Python configs without running them."""
