"""What runs inside a user's trainer. It needs only the standard library, so it fits any environment."""
