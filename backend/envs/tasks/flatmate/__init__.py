"""The `flatmate` task: a flat-share broker interviews a buyer, searches posts and books visits.

An episode takes 9 to 15 turns of messages and tool calls. There are four kinds of scenario: one visit; one
visit with a buyer who is free at another time than they said; two visits; and a search that finds nothing,
after which a seller lists a flat. The task also runs on a user's server with the same wire format, so the
policy's side reads only observations, and never the simulator's state.

Shared by both sides:

- contract.py: the wire format, with the tools and the action and observation models.

The environment:

- simulator.py: steps, step rewards, observations and the simulated user's answers.
- state.py: what has happened in an episode, and what is left to do.
- tools.py: the tools and their rules.
- cases.py: generates a buyer and posts from a seed, out of the words in pools.py.

The policy's side:

- task.py: the Task, with its scenarios and presets.
- observations.py: reads the fields of an observation, whatever their shape.
- situation.py: works out from an observation where the episode stands.
- prompt.py: formats that as a prompt, and parses replies.
- rewards.py: the rewards for an episode and for one move, and success.
- expert.py: the expert, and random, junk and empty replies.
"""
