"""The inspector's back end: playing an endpoint by hand, one turn at a time."""
