"""Reads a Flair corpus or a `datasets` table as plain words and labels, and samples it."""
