"""The hand-off: from one chosen encoder to a trained and saved Flair model. `run.py` is the way in."""
