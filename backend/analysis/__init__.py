"""Turning stored episodes and metrics into findings."""
