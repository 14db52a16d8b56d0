"""Training from a notebook or a script, in one call."""
