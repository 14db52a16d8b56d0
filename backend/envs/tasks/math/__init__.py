"""The `math` task: arithmetic word problems, bundled or from a dataset such as GSM8K.

By default it is played in the mode `agent`: a program calls the policy through an OpenAI-compatible API, and
the math grader grades the last reply. The environment is that of `envs.data`.

The reply ends with `#### N`, and the one reward, `correct`, is 0 or 1. The bundled problems take two steps,
and no story is in two splits. For GSM8K, set `dataset.source=openai/gsm8k`, `dataset.config=main` and
`dataset.held_out=test`, and with the `cpu` preset a higher `sampling.max_reply_tokens`. A dataset that cannot
be read is refused. `rollouts.mode=episodes` asks the policy directly.

CAMEL needs older versions of websockets, pydantic and psutil than requirements.txt has, so install the extra
`camel` in a virtual environment of its own.

Modules:

- task.py: the Task and its presets.
- word_problems.py: generates the bundled problems.
- held_out_stories.py: further stories for the held-out problems.
- agents.py: the agents, one for each value of `rollouts.agent_client`.
- camel_agent.py: the CAMEL agent, kept apart because CAMEL is optional.
"""
