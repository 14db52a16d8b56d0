"""A bank's phone line."""
