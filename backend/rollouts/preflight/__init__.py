"""Testing an endpoint the way training will use it, with no model."""
