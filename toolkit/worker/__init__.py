"""All that runs beside a framework, in a worker or in the caller's process.

It needs only Python 3.10 and NumPy, and so do the modules of `core` that it imports.
"""
