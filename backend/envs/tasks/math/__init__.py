"""The `math` task: arithmetic word problems, bundled or from a dataset such as GSM8K.

By default it is played in the mode `agent`: a program calls the policy through an OpenAI-compatible API, and
the math grader grades the last reply. The environment is that of `envs.data`.

- task.py: the Task and its presets.
- word_problems.py: generates the bundled problems.
- held_out_stories.py: further stories for the held-out problems.
- agents.py: the agents, one for each value of `rollouts.agent_client`.
- camel_agent.py: the CAMEL agent, kept apart because CAMEL is optional.
"""
