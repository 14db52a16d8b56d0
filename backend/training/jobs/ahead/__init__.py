"""Sampling ahead: other processes play the next batches while the learner trains.

With `rollouts.ahead: N` there are N samplers, which take the steps in turn. As the learner starts step k, it
assigns step k + N, with the weights that it has then. The lag is fixed and not a race, so a seed repeats.

- exchange.py: the folder through which the learner and the samplers talk.
- pool.py: the learner's side. It assigns steps, takes their batches and replaces a sampler that dies.
- hosts.py: where a sampler runs: beside the learner, or on another node of a Ray cluster.
- __main__.py and playing.py: a sampler's process, and its loop.
"""
