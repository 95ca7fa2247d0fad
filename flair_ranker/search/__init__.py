"""Scores each candidate in turn and collects the ranking."""
