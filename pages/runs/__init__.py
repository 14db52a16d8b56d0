"""Following runs: the list of runs, one run's page and its tabs, the queue, and one sweep."""
