"""Loading, sampling and scoring language models. Imported by jobs only."""
