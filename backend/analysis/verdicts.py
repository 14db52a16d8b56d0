"""Putting a pair's verdict into words, and choosing the pairs to show first."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal, NamedTuple

from rollboard.backend.analysis.estimates import ALPHA, POWER
from rollboard.backend.config.evaluation import GREEDY_SUFFIX
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import Comparison, Pair, PolicyScore, Score, mixes_decoding

_MAX_REGRESSION_PAIRS = 6
_MAIN_POLICIES = {"trained": 0, "warm-start": 2, "base": 3, "expert": 4, "random": 5}  # Any other is 1.
_MAX_POWER_NOTES = 6
_MAX_RIVALS = 3  # Such as checkpoints that were played to be set against `trained`.


def explain_pair(pair: Pair, a: PolicyScore, b: PolicyScore, comparisons: int) -> None:
    """Set the pair's `summary` and `explanation`, given both policies and the number of tested pairs."""
    if not pair.n:
        pair.summary = f"{b.label} cannot be compared with {a.label}"
        pair.explanation = (
            "One is greedy and the other sampled. Evaluate both at one evaluation.temperature."
            if mixes_decoding(a.temperature, b.temperature)
            else "They have no scored case of one task between them."
        )
        return
    pair.summary = _summary(pair, a.label, b.label)
    reward = f"{formatting.number(pair.delta, '+')} (95% interval: {formatting.delta_interval(pair)})"
    measures = f"reward differs by {reward}"
    if pair.success_delta is not None:
        measures = f"success differs by {formatting.success_gain(pair)} and reward by {reward}"
    sentences = [f"Over {formatting.case_count(pair)} {'case' if pair.n == 1 else 'cases'}, {measures}."]
    if pair.paired:
        sentences.append(f"Wins {pair.wins}, ties {pair.ties}, losses {pair.losses}.")
    else:
        sentences.append("Each policy played its own draw of cases, so some of the gap may be theirs.")
    if held := [each.label for each in (a, b) if each.constrained]:
        sentences.append(f"{'Both' if len(held) == 2 else held[0]} could give only the task's legal replies.")
    pair.explanation = " ".join([*sentences, *_caveats(pair, comparisons), *_power_sentence(pair)])


def explain_drop(scenario: str, a: PolicyScore, b: PolicyScore) -> str:
    """Say how far `b` fell behind `a` in one scenario."""
    ends = (next(each for each in side.scenarios if each.name == scenario) for side in (a, b))
    measure, before, after = _main_figures(*ends)
    return f"In {scenario}, {measure} fell from {before} under {a.label} to {after} under {b.label}."


def _main_figures(a: Score, b: Score) -> tuple[str, str, str]:
    """Return the measure, which is success where both have it and else reward, and each one's figure."""
    if a.success_rate is None or b.success_rate is None:
        return "reward", formatting.number(a.mean_reward), formatting.number(b.mean_reward)
    return "success", formatting.percent(a.success_rate), formatting.percent(b.success_rate)


class RunVerdict(NamedTuple):
    tone: Literal["good", "bad", "warning", "neutral"]
    sentence: str
    next_step: str


def run_verdict(comparison: Comparison) -> RunVerdict | None:
    """Say whether a training run worked, and what to do about it. None if it has no base and trained."""
    scores = {each.name: each for each in comparison.policies}
    against = {pair.a: pair for pair in comparison.pairs if pair.b == "trained" and pair.n}
    if (pair := against.get("base")) is None:
        return None
    measure, before, after = _main_figures(scores["base"], scores["trained"])
    went = f"held-out {measure} went from {before} to {after}"
    tone, warm = verdict_tone(pair), against.get("warm-start")
    if tone == "bad":
        advice = "Read its alerts and the last steps' replies, then clone it with a lower learning rate."
        return RunVerdict(tone, f"Training made it worse: {went}.", advice)
    if tone == "neutral":
        advice = (
            "If its reward was still rising, branch from it to train further. If not, look for tied groups."
        )
        return RunVerdict(tone, f"No gain was shown: {went}, which chance could explain.", advice)
    if tone == "warning":
        advice = "Replay its best-paid failures: the reward may pay for something other than the goal."
        return RunVerdict(tone, f"{pair.summary}: {went}.", advice)
    if warm and warm.verdict != "better":
        what = "made it worse than" if warm.verdict == "worse" else "was not shown to add to"
        advice = "Use the checkpoint warm-start. Train for longer only if its reward was still rising."
        return RunVerdict("warning", f"The warm start worked, but GRPO {what} it: {went}.", advice)
    if any(each.worse_scenarios for each in comparison.pairs):
        advice = "Open Compare policies to read the cases that it lost."
        return RunVerdict("warning", f"Training worked overall, but a scenario got worse: {went}.", advice)
    if warm and verdict_tone(warm) == "good":
        went += f", past the warm start's {_main_figures(scores['warm-start'], scores['trained'])[1]}"
    return RunVerdict(tone, f"Training worked: {went}.", "Try it on a case of your own, or export it.")


def worse_scenarios(comparison: Comparison) -> list[str]:
    return [sentence for pair in comparison.pairs for sentence in pair.worse_scenarios]


def power_notes(comparison: Comparison, pairs: Iterable[Pair]) -> list[str]:
    """Say, for the first few pairs with not enough evidence, what gain their cases could have shown."""
    comparisons = sum(pair.n > 0 for pair in comparison.pairs)
    notes = (
        " ".join([f"{pair.summary}.", *_caveats(pair, comparisons), sentence])
        for pair in pairs
        for sentence in _power_sentence(pair)
    )
    return list(islice(notes, _MAX_POWER_NOTES))


def other_pairs(comparison: Comparison) -> list[Pair]:
    """Return the pairs that are not among `headline_pairs`."""
    headlines = {(pair.a, pair.b) for pair in headline_pairs(comparison)}
    return [pair for pair in comparison.pairs if (pair.a, pair.b) not in headlines]


def like_pairs(comparison: Comparison) -> list[Pair]:
    """Return all pairs but those of a greedy and a sampled model."""
    temperature = {each.name: each.temperature for each in comparison.policies}
    return [pair for pair in comparison.pairs if not mixes_decoding(*map(temperature.get, (pair.a, pair.b)))]


def _power_sentence(pair: Pair) -> list[str]:
    if pair.verdict != "unclear" or _only_success_differs(pair) or pair.success_changes is None:
        return []
    if pair.detectable_gain is None:
        return ["There are too few cases to reliably detect a gain in success of any size."]
    gain = f"a gain in success of {formatting.detectable_gain(pair)} or more"
    level = f"({POWER:.0%} power at the {ALPHA:.0%} level)"
    if pair.success_changes:
        return [f"These {pair.n} cases would detect {gain} {level}, and could miss a smaller one."]
    return [f"No case differed in success; if none got worse, these {pair.n} would detect {gain} {level}."]


def _success_disagrees(pair: Pair) -> bool:
    """Return whether there is a verdict on reward, but success did not clearly move the same way."""
    if pair.verdict == "unclear" or pair.success_ci_low is None or pair.success_ci_high is None:
        return False
    return pair.success_ci_low <= 0 if pair.verdict == "better" else pair.success_ci_high >= 0


def verdict_tone(pair: Pair) -> Literal["good", "bad", "warning", "neutral"]:
    """Return how to colour a pair's verdict. It is "warning" where reward and success disagree."""
    if pair.verdict == "unclear":
        return "warning" if _only_success_differs(pair) else "neutral"
    if _success_disagrees(pair):
        return "warning"
    return "good" if pair.verdict == "better" else "bad"


def headline_pairs(comparison: Comparison) -> list[Pair]:
    """Return the few pairs that a reader most likely came for, or none if that is unclear.

    With two runs they go across the runs: between the usual policies, or else each run's main one.
    """
    usual, runs = _usual_headlines(comparison), {each.name: each.run_id for each in comparison.policies}
    if len(set(runs.values())) != 2:
        return usual
    if across := [pair for pair in usual if runs[pair.a] != runs[pair.b]]:
        return across
    rank = {each.name: _MAIN_POLICIES.get(each.policy, 1) for each in comparison.policies}
    across = [pair for pair in like_pairs(comparison) if runs[pair.a] != runs[pair.b]]
    return sorted(across, key=lambda pair: rank[pair.a] + rank[pair.b])[:1] or usual


def _usual_headlines(comparison: Comparison) -> list[Pair]:
    """Return, in order of preference, the pairs of one of these kinds.

    Two runs' `trained`; `trained` against other checkpoints or models; `trained` against `base` and
    `warm-start`; the only pair. Models played both ways get each of these twice, sampled and greedy.
    """
    policy = {each.name: each.policy.removesuffix(GREEDY_SUFFIX) for each in comparison.policies}
    ways = 1 + any(each.policy.endswith(GREEDY_SUFFIX) for each in comparison.policies)
    pairs = like_pairs(comparison)
    rivals = set(policy.values()) - {"base", "warm-start", "expert", "random", "trained"}
    for wanted in (
        [{"trained"}],
        [{"trained", each} for each in rivals] if len(rivals) <= _MAX_RIVALS else [],
        [{"trained", "base"}, {"trained", "warm-start"}],
    ):
        if found := [pair for pair in pairs if {policy[pair.a], policy[pair.b]} in wanted]:
            return found if len(found) <= ways * len(wanted) else []
    return comparison.pairs if len(comparison.pairs) == 1 else []


def regression_pairs(comparison: Comparison) -> list[Pair]:
    """Return the pairs whose regressions are listed by default."""
    return (
        headline_pairs(comparison)
        or [pair for pair in like_pairs(comparison) if pair.paired][:_MAX_REGRESSION_PAIRS]
    )


def _only_success_differs(pair: Pair) -> bool:
    """Return whether success differs though reward does not. As a second test, it uses half the level."""
    return pair.verdict == "unclear" and pair.success_p_value is not None and pair.success_p_value < ALPHA / 2


def _summary(pair: Pair, a: str, b: str) -> str:
    if _only_success_differs(pair):
        more = "more" if (pair.success_delta or 0) > 0 else "less"
        return f"{b} succeeds {more} often than {a}, with no clear difference in reward"
    if pair.verdict == "unclear":
        return f"Not enough evidence that {b} differs from {a}"
    if not _success_disagrees(pair):
        return f"{b} is {pair.verdict} than {a}"
    more, reverse = ("more", "less") if pair.verdict == "better" else ("less", "more")
    if (pair.success_ci_low or 0) * (pair.success_ci_high or 0) > 0:
        return f"{b} earns {more} reward than {a}, but succeeds {reverse} often"
    return f"{b} earns {more} reward than {a}, but is not shown to succeed {more} often"


def _caveats(pair: Pair, comparisons: int) -> list[str]:
    """Explain why there is no verdict, where the interval alone would suggest one."""
    if pair.verdict != "unclear" or pair.ci_low is None or pair.ci_high is None:
        return []
    if pair.ci_low <= 0 <= pair.ci_high:
        return []
    among = f" in one of {comparisons} comparisons" if comparisons > 1 else " where so few cases differ"
    return [f"The interval leaves out 0, but chance can do that{among}."]
