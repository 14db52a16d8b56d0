"""The preflight: testing an endpoint the way training will use it, with no model. See `checks`."""
