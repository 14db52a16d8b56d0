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

# With more legal actions than this in one turn, random ones seldom find the best.
MAX_EXPLORED_ACTIONS = 64
EXPLORATION = 0.75

# The rest applies to the CPU preset, under a constraint. The optimiser goes by `rollouts.credit`.
OPTIMISER = {
    "state": {"grpo.learning_rate": 5e-4, "grpo.adam_beta1": 0.6},
    "episode": {"grpo.learning_rate": 2e-4},
}
CASES_PER_STEP, TRIES = 4, 8
# A step has half the episodes if sharing a server's few sessions would take more requests than this.
MAX_REQUESTS_PER_STEP = 10_000
# The longest of these lengths that stays within TOKENS_PER_RUN, by the distinct tokens of random play.
STEPS = (150, 100, 60, 40, 20)
TOKENS_PER_RUN = 400_000

# The size of each split, where seeds give different cases and where there is only one.
CASES = {"train": 512, "validation": 32, "held_out": 160}
ONE_CASE = {"train": 64, "validation": 1, "held_out": 8}
