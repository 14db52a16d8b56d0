"""The OpenEnv protocol: a websocket client, a server for bundled environments, and session slots."""
