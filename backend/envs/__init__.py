"""Environments, and the OpenEnv websocket protocol that reaches them."""
