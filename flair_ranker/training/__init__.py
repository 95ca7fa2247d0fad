"""Trains one chosen encoder into a saved Flair model. `search.shortlist` decides which, and calls `run.py`."""
