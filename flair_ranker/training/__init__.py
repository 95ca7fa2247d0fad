"""The hand-off: from a chosen model to an ordinary Flair model, trainer and training run."""
