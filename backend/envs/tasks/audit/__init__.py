"""The `audit` task: a compliance audit of a bank account, in one turn.

The policy reads the transactions and the regulations, which are invented. It then flags a transaction, asks
about one or approves the account, and cites a regulation. Cases come in three tiers of difficulty.

A regulation covers a transaction by its note (`easy`), by its merchant or country (`medium`), or by a country
and an amount over a threshold or the account's limit (`hard`). The splits share no id, amount, merchant,
country or note.

A reply is `{"action":"FLAG","target":"T42","rule":"R17"}`; to approve, give the account's id. Any decision
with any id and regulation of the case is legal. With `rollouts.reasoning_tokens` the expert first shows its
working. The right action earns 0.4, and the right target and regulation 0.3 each. Success needs all three. An
invalid action costs 1.

With a question-and-answer dataset as `dataset.source`, each prompt gains the one or two pairs that share the
most words with its case, cut at 160 and 240 characters.

On a server of your own, which has been tried only with a stand-in, one step is played for each reset:

- Reset: `seed` and `split`; optionally `tier`. The state has `current_tier`.
- Action: the strings `action_type` (`FLAG`, `APPROVE` or `REQUEST_INFO`), `target_id` and
  `regulation_citation`.
- Observation: `transactions`, `account_metadata` and `retrieved_regs`. Without `fields_right`, success is not
  judged.

The expert reads only the bundled regulations, so its warm start is played on the bundled environment.

Modules:

- task.py: the Task, with its instructions, parser, rewards and presets.
- simulator.py: the environment, which rewards each right field of the action.
- cases.py: generates an account, its regulations and the answer from a seed.
- prompt.py: formats an observation as text.
- expert.py: solves a case from its observation.
- retrieval.py: optional background for the prompt, retrieved from a dataset.
"""
