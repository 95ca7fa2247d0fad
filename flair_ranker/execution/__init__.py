"""Where a call runs, here or on Ray, and what is remembered of it."""
