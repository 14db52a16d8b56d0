"""How an episode is played and graded: the turn loop, policies, sessions and the preflight.

Training, evaluation, replay and the inspector all play through `runner`. Nothing here loads a model.
"""
