"""Playing an endpoint by hand, through the runner."""
