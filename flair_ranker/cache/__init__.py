"""Finished scores on disk. They spare a repeat its work, and let an interrupted run go on."""
