"""The `bank-calls` task: a whole phone call to a bank, over several turns.

The policy must get the caller's security code, verify it, call the right tool and confirm. The requests and
the tools are those of `bank`, with more held-out requests.

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, with the caller's behaviour and the reward for each step.
- cases.py: generates a call from a seed.
- held_out_requests.py: further wordings for the held-out calls.
"""
