"""The pages on which a run's policies are tried and examined: the playground and the token view."""
