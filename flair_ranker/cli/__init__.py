"""The `flair-ranker` command."""
