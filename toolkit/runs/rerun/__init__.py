"""Runs a stored run again, and explains how two runs differ."""
