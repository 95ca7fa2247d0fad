"""Everything that differs by task: its targets, its Flair data points and its Flair model."""
