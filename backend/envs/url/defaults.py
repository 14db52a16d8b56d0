"""The numbers behind the settings that are chosen for a URL. See `choosing`."""

# Random play in the preflight, which ends at whichever limit comes first.
SURVEY_EPISODES = 128
SURVEY_TURNS = 2000
SURVEY_SECONDS = 8.0
SURVEY_EPISODE_TURNS = 60

MAX_HISTORY = 4

# The turn limit: twice the longest episode within these bounds, or ENDLESS_TURNS if they do not end.
MIN_TURNS, MAX_TURNS = 20, 100
ENDLESS_TURNS = 40
MAX_STATED_TURNS = 200  # A higher limit of the server's own is a safeguard, and no length to train on.

# With more legal actions than this in one turn, random ones seldom find the best.
MAX_EXPLORED_ACTIONS = 64
EXPLORATION = 0.75

# The rest applies to the CPU preset, under a constraint. The optimiser goes by `rollouts.credit`.
OPTIMISER = {
    "state": {"grpo.learning_rate": 5e-4, "grpo.adam_beta1": 0.6},
    "episode": {"grpo.learning_rate": 2e-4},
}
# By `rollouts.credit`. Credit by state also learns from earlier steps' episodes, so it needs fewer new ones.
CASES_PER_STEP, TRIES = {"state": 2, "episode": 4}, 8
# Past this many requests a step, episodes wait for a session instead of sharing one by replaying.
MAX_REPLAYED_REQUESTS = 1000
# A step has half the episodes if sharing a server's few sessions would take more requests than this.
MAX_REQUESTS_PER_STEP = 10_000
# A case is searched if this share of random episodes earn the same, for as many rounds as stay within the
# requests.
TIED_SHARE, MAX_SEARCH_ROUNDS, SEARCH_REQUESTS = 0.95, 8, 2000
# As many replayed updates a step as stay within REPLAY_TOKENS.
MAX_REPLAYS, REPLAY_TOKENS = 9, 6000
# The longest of these lengths that stays within TOKENS_PER_RUN, by the distinct tokens of random play.
STEPS = (150, 100, 60, 40, 30, 20)
TOKENS_PER_RUN = 300_000
TOKENS_PER_REQUEST = 2  # That take as long as one action on a local server.
# With replay a step is long, so it is checked often.
CHECKS = {"evaluation.validate_every": 3, "evaluation.patience": 5}

# The size of each split, where seeds give different cases and where there is only one.
CASES = {"train": 512, "validation": 64, "held_out": 160}
ONE_CASE = {"train": 64, "validation": 1, "held_out": 8}
