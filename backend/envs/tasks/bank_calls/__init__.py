"""The `bank-calls` task: a whole phone call to a bank, over several turns.

The policy must get the caller's security code, verify it, call the right tool and confirm. The requests and
the tools are those of `bank`, with more held-out requests.

Half of the callers give their code when asked (`asked`), a quarter with the request (`unasked`), and a
quarter give a wrong one until a check has failed (`wrong_first`). The expert takes 4, 3 and 6 turns. A call
is cut off after 7, and the caller hangs up after 12. The splits share no request, code or way of giving one.

- `{"say":"What is your code?"}`: speech with the word "code" asks for it. A new code earns 0.25.
- `{"tool":"verify","code":"4821"}`: verifies the caller, if they have said that code and it is right. 0.5.
- `{"tool":"freeze_card"}`, or another of the three: the right tool earns 1, and a wrong one ends the call.
  Before verification any is a violation, and the first violation costs 1.
- `{"say":"It is done."}`: after the right tool, speech with done, complete, completed, confirmed, sorted,
  frozen or opened ends the call. 1.

Every turn costs 0.05. A reply with no JSON object costs 5, and a rejected action 2; both end the episode.
Success is a confirmed call with no violation. The legal replies are the two sentences and the four tools, at
any stage, and the model must copy the code itself. An exploring `verify` uses the code that was last heard.
With `rollouts.prompt: state` the prompt is the request and the latest thing that still matters.

Only the action's shape comes from a real server. The rest of the contract has never run against one:

- Reset: `seed` and `split`; optionally `intent`, and `manner`, which is a scenario's name.
- Action: `{"message": S}`, where the string S holds a reply's JSON.
- Observation: `caller` or `tool_result` for the prompt; `status` (`waiting`, `resolved` or `unresolved`) for
  success; and `violations`, `verified`, `acted`, `request`, `codes_heard` and `code_failed`.

The expert knows only the bundled requests, so its warm start is always played on the bundled environment.

Modules:

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, with the caller's behaviour and the reward for each step.
- cases.py: generates a call from a seed.
- held_out_requests.py: further wordings for the held-out calls.
"""
