"""Making runs: the launch form (start at `page`) and the import page."""
