"""The `bank` task, which is the quick start: hear one sentence from a bank's caller and call the right tool.

An episode is one turn. The caller wants a balance, has lost a card or disputes a charge.

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, and its action and observation models.
- callers.py: loads what callers say from balance.txt, lost_card.txt and dispute.txt.
"""
