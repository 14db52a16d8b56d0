"""The maze environment."""
