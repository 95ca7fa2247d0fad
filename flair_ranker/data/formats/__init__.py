"""Reads files and folders. Each format becomes a table of strings, whose columns `assembly.py` then interprets."""
