"""Pairs two models that come without a name map."""
