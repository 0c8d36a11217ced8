"""Tiny models to mutate.

Each file has `build()`, `inputs(batch, size)` and `SIZES`: the given size, then others that the
model accepts. A module's settings, buffers and helper methods are used by its own `forward` alone,
so that a change to one of them has one true layer.
"""
