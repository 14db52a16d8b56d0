"""Agent programs, which own the loop and call the policy through an OpenAI-compatible server."""
