"""The `bank` task, which is the quick start: hear one sentence from a bank's caller and call the right tool.

An episode is one turn. The caller wants a balance, has lost a card or disputes a charge.

The reply is `{"tool": NAME}`, with `check_balance`, `freeze_card` or `dispute_charge`. The prompt shows one
worked example of each. There are 270 model-written and model-labelled wordings, and none is in two splits.
The reward `format` is +0.25 for a legal action and -0.25 otherwise, and `environment` is 1 for the right
tool. Success is the status `resolved`. The expert looks the wording up, so it shows the ceiling.

A server given as `endpoint` must follow the same contract:

- Reset: `seed` picks the wording, `intent` is a scenario's name, and `split` is `train`, `validation` or
  `held_out`.
- Action: `{"message": S}`, where the string S holds `{"tool": NAME}` or `{"say": TEXT}`.
- Observation: `caller`; `status`, which is `waiting`, `resolved` or `unresolved`; and `tool_result`.

Modules:

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, and its action and observation models.
- callers.py: loads what callers say from balance.txt, lost_card.txt and dispute.txt.
"""
