"""Decides which models get compute: all of them, a race, or a shortlist to train. `ranking.py` is the way in."""
