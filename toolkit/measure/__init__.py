"""Timing, its statistics, memory and operation counts."""
