"""The package's logger, and text that is safe to show."""

import logging

# A child of Flair's logger: it prints where Flair prints, reaches training.log, and goes quiet with Flair.
log = logging.getLogger("flair.ranker")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal or break the table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
