"""A checkpoint as an OpenAI-compatible server."""
