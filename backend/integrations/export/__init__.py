"""Turning a checkpoint into a folder that loads without Rollboard, and uploading it."""
