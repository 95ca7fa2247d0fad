"""The package's logger."""

import logging

# A child of Flair's logger: it prints where Flair prints, reaches training.log, and goes quiet with Flair.
log = logging.getLogger("flair.ranker")
