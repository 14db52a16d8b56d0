"""API types for comparisons: policies' scores, and the differences between policies, cases and runs."""

from typing import Literal

from pydantic import BaseModel, JsonValue

from rollboard.backend.schemas.runs import EpisodeSummary

MAX_COMPARED_RUNS = 20

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "unclear"]


class Score(BaseModel):
    """A policy's results on a set of episodes, with 95% intervals.

    `scored` counts the episodes that have a reward, including the `invalid` ones. Means are over those alone.
    A case's samples are averaged first, so intervals count cases.

    `pass_at_k` is the chance that at least one of k samples succeeds, for k of 1, the powers of two below
    `samples`, and `samples`. Each is over the `pass_at_k_cases` that have k samples with a verdict, and is
    None if there are none. It is empty if success was never judged.
    """

    name: str
    scored: int
    invalid: int
    unscored: int
    mean_reward: float | None
    success_rate: float | None
    cases: int = 0  # Distinct cases among the scored episodes.
    reward_interval: Interval | None = None
    success_interval: Interval | None = None
    columns: dict[str, float] = {}
    samples: int = 1  # The most episodes of one scenario, scored or not.
    pass_at_k: dict[str, float | None] = {}
    pass_at_k_intervals: dict[str, Interval | None] = {}
    pass_at_k_cases: dict[str, int] = {}


class PolicyName(BaseModel):
    """The names of a policy in a comparison, without its scores. The fields are as in `PolicyScore`."""

    name: str
    policy: str
    label: str


class PolicyScore(Score):
    """A policy's score overall and on each scenario. `name` is unique within its comparison."""

    run_id: str
    policy: str  # Its name within its run.
    ignores_seeds: bool = False  # Its run's server gives different cases for one seed.
    label: str  # For people: with its run's name where there are several.
    temperature: float | None = None  # 0 is greedy. None for a script, a function or an imported table.
    constrained: bool = False  # It is a model, and could give only the task's legal replies.
    scenarios: list[Score]


def mixes_decoding(*temperatures: float | None) -> bool:
    """Return whether one policy is greedy and another sampled. Such a pair is never tested."""
    return 0 in temperatures and any(temperatures)


class Pair(BaseModel):
    """How policy `b` differs from policy `a`, over the `n` cases that both have a reward for.

    Every difference is b minus a, so a positive `delta` means that b earned more. `delta`, `ci_low` and
    `ci_high` are the mean difference in reward and its 95% interval; the `success_` fields say the same of
    the success rate. They are None where they cannot be computed, and `n` is 0 if the two cannot be compared
    at all.

    `verdict` is about b's reward, and is "unclear" unless `p_value` is below 0.05. The intervals are not
    corrected for the number of pairs, so one may leave out 0 with no verdict. `summary` and `explanation` say
    all this in words.

    `detectable_gain` is the smallest gain in success that this many paired cases would detect with 80% power
    at the 5% level, for this pair alone. It is None if they are unpaired, are not judged for success, or are
    too few for any gain.
    """

    a: str
    b: str
    n: int
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    success_delta: float | None = None
    success_ci_low: float | None = None
    success_ci_high: float | None = None
    paired: bool = True  # False where a seed does not pick the case. `n` is then the smaller count.
    wins: int | None = None  # Cases in which b earned more. Unpaired cases have no wins.
    ties: int | None = None
    losses: int | None = None
    p_value: float | None = None  # Corrected for the number of pairs.
    success_p_value: float | None = None
    success_changes: int | None = None  # Paired cases whose success differs.
    detectable_gain: float | None = None
    verdict: Verdict = "unclear"
    summary: str = ""
    explanation: str = ""
    # For headline pairs: a sentence on each scenario in which the later policy is clearly worse.
    worse_scenarios: list[str] = []


class Comparison(BaseModel):
    """The answer to "did it work?": policies' scores on held-out cases, and their differences.

    `policies` has a score for each policy, and `pairs` a test for every two of them, which refers to them by
    `name`. `cautions` lists reasons to doubt the result, such as unscored episodes or runs with different
    settings.
    """

    policies: list[PolicyScore]
    pairs: list[Pair]
    cautions: list[str] = []


class CaseChange(BaseModel):
    """One case as two policies played it.

    `delta` and `success_delta` are b's mean over its samples minus a's. `a` is a's best episode and `b` is
    b's worst, while `a_result` and `b_result` sum up all of each one's in words.
    """

    a: EpisodeSummary
    b: EpisodeSummary
    delta: float
    success_delta: float | None = None
    a_result: str = ""
    b_result: str = ""

    @property
    def lost_success(self) -> bool:
        return (self.success_delta or 0) < 0

    @property
    def is_regression(self) -> bool:
        return self.lost_success or self.delta < -1e-12


class RunDifferences(BaseModel):
    """The settings, versions and prompts in which runs differ, each with one value for each of `runs`."""

    runs: list[str]
    settings: dict[str, list[JsonValue]]
    versions: dict[str, list[JsonValue]]
    prompts: list[str | None]  # Empty if they agree.
    prompts_note: str
