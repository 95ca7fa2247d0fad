"""Reads corpora from files as people save them, and says what it detected."""
