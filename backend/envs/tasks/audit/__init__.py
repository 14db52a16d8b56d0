"""The `audit` task: a compliance audit of a bank account, in one turn.

The policy reads the transactions and the regulations, which are invented. It then flags a transaction, asks
about one or approves the account, and cites a regulation. Cases come in three tiers of difficulty.

- task.py: the Task, with its instructions, parser, rewards and presets.
- simulator.py: the environment, which rewards each right field of the action.
- cases.py: generates an account, its regulations and the answer from a seed.
- prompt.py: formats an observation as text.
- expert.py: solves a case from its observation.
- retrieval.py: optional background for the prompt, retrieved from a dataset.
"""
