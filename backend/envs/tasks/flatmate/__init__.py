"""The `flatmate` task: a flat-share broker interviews a buyer, searches posts and books visits.

An episode takes 9 to 15 turns of messages and tool calls. There are four kinds of scenario: one visit; one
visit with a buyer who is free at another time than they said; two visits; and a search that finds nothing,
after which a seller lists a flat. The task also runs on a user's server with the same wire format, so the
policy's side reads only observations, and never the simulator's state.

The prompt is one message that sums up the present state, and does not name the next action. A reply is
`{"say":TEXT}`, or a call such as `{"tool":"book_viewing","post":"p84","time":"Friday 3pm"}`; `posts` takes a
list. Whole wire actions work too, up to 4,000 characters. An episode is cut off after 20 turns. Success is
the status `completed` with the needed bookings. The splits share no post id, slot, area or wording.

One move from a stored state earns `format` (0.25, or -1 if invalid) and `transition`: the server's reward
plus 0.15, less 0.75 for a new violation, plus 1 for a booking and 0.5 for success, within ±2. A whole episode
earns `progress` (its share of the milestones), `ending` (2 for success, -0.5 for any other `done`), `format`
(-1 if invalid), and -0.05 a violation and -0.01 a turn, each down to -0.25. It leaves the server's reward
out, since a real server may pay for chatter: judge such runs by success.

The simulator pays 0.5 for each step of the usual order and 1 more on completion. Part of a step earns 0, and
any other turn costs 0.5. Naming a field in a message reveals it; for `listing_choices`, name the posts and
ask "which". The buyer accepts a message with "confirm" and a suitable checked slot. A broken rule is a
violation. An unknown tool, a missing argument or a fourth identical action in a row fails the episode.

The task has never run against a real server. Reset takes `scenario_id` and `seed`; contract.py has the
action, the observation and the tools' arguments, and tools.py their rules.

Modules:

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
