"""Turns a ranking into a table or a file."""
