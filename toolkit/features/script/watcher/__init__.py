"""All that runs inside the user's script: Python 3.9, the standard library, and what it imports.

In a recorded run it only looks. In an extra run it also pins, traces and protects files.
"""
