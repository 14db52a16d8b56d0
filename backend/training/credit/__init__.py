"""Credit by state: rank the actions that were tried in one state by what followed. Needs no model.

- graph.py: the run's episodes as paths through states, kept within a bound.
- values.py: each action's value, and how sure the best one's lead is.
- turns.py: a batch's weights in the loss, each with its reason.
- exploration.py: which reply an exploring turn plays.
"""
