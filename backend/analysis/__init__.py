"""Whether training worked: comparisons, statistics, health checks and reports.

These are pure functions of stored episodes and metrics. They play nothing and store nothing.
"""
