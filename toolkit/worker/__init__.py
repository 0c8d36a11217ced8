"""The code that runs inside a worker.

It needs only Python 3.10, NumPy and one framework, and is loaded by path. So it imports nothing
from the rest of samerun, and its own modules only relatively.
"""
