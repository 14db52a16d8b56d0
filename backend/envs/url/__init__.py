"""URL tasks: training on any OpenEnv server, with no Python written for it.

The task is built from the server's `Description` (its schemas and tools) and the user's `TaskDefinition`
(prompt, scenarios, rewards and success rule).

- task.py: `url_task` assembles the Task, with its prompt, scenarios and presets.
- drafting.py: fills in the system prompt and the success rule where the user left them out.
- actions.py: the server's action space, and parsing a reply into an action.
- constraints.py: the legal replies, as a list or a schema.
- random_actions.py: random, junk and empty replies, generated from the action schema.
- rewards.py: the reward functions and the success rule.
- success.py: drafts a success rule from random play.
- choosing.py: the settings that the user left out, from random play. It makes the `task_choices` and the
  `learning_choices` on a `plan`, by the numbers in `defaults`. `prompting` and `evidence` read the episodes.
"""
