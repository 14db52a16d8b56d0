"""Reading from the store: what the API reports of runs, episodes, comparisons and sweeps.

These modules turn `storage` rows into the models in `schemas`, with `analysis` for the statistics. Only
`summaries` writes, to keep its cached column up to date.
"""
