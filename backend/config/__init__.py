"""What can be set: a run's spec, its sections, and reading and checking it.

A new setting starts in `spec`. The form, the file, the command line and the API all follow from it.
"""
