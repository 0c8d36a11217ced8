"""The comparison of two sides: parity, precision, operation counts and speed together."""
