"""Formatting numbers, results and findings as text, the same on the pages and in the terminal.

Most callers import the module, as in `formatting.percent(rate)`. A value of None is shown as `MISSING`.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from rollboard.backend.schemas.comparisons import Interval, Pair, Score
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.replay import Difference, Rerun
from rollboard.backend.schemas.runs import Alert, EpisodeSummary, ImportedRun, Progress

MISSING = "-"
NO_SPREAD = "all cases alike"  # An interval of no width would claim certainty.
NO_REPLAY = (
    "A reply to a stored state is scored by replaying the actions that led there, so the same seed and "
    "actions must always give the same state. Set rollouts.mode to episodes, or make the server replay."
)
_ICONS = {"success": "✓", "failure": "✗", "invalid action": "⚠", "unscored": "?", "scored": "•"}
SEVERITIES = {"error": "stops every run", "eval_only": "stops training", "warning": "warning", "note": "note"}


def code_title(code: str) -> str:
    """Turn an alert's or a finding's code into a title: "kl_spike" gives "KL spike"."""
    return code.replace("_", " ").capitalize().replace("Kl ", "KL ").replace("openenv", "OpenEnv")


def number(value: float | None, sign: str = "") -> str:
    """Format to three decimals. With `sign="+"`, a positive number has its sign too."""
    return MISSING if value is None else f"{value:{sign}z.3f}"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.0%}"


def percentage_points(delta: float | None) -> str:
    return MISSING if delta is None else f"{100 * delta:+z.0f} points"


def delta_interval(pair: Pair) -> str:
    """Format the confidence interval of a pair's difference in reward."""
    if pair.ci_low is None or pair.ci_high is None:
        return MISSING
    return NO_SPREAD if pair.ci_high - pair.ci_low < 1e-12 else f"{pair.ci_low:+.3f} to {pair.ci_high:+.3f}"


def success_gain(pair: Pair) -> str:
    """Format a pair's difference in success rate, with its interval: "+12 points (+3 to +21)"."""
    low, high = pair.success_ci_low, pair.success_ci_high
    bounds = "" if low is None or high is None else f" ({100 * low:+.0f} to {100 * high:+.0f})"
    return percentage_points(pair.success_delta) + bounds


def case_count(pair: Pair) -> str:
    """Format how many cases a pair was compared on: "90 paired"."""
    return f"{pair.n} {'paired' if pair.paired else 'unpaired'}"


def value_range(bounds: Interval | None, is_share: bool = False) -> str:
    """Format an interval as "low to high", in percent if `is_share`."""
    if bounds is None:
        return MISSING
    if bounds[1] - bounds[0] < 1e-12:
        return NO_SPREAD
    return " to ".join(map(percent if is_share else number, bounds))


def pass_at_k(score: Score, k: str) -> str:
    """Format pass@k with its interval, and with its number of cases if that is not all of them."""
    if (rate := score.pass_at_k.get(k)) is None:
        return MISSING
    cases = score.pass_at_k_cases[k]
    fewer = f", {cases} of {score.cases} cases" if cases < score.cases else ""
    return f"{percent(rate)} ({value_range(score.pass_at_k_intervals[k], True)}{fewer})"


def decoding(temperature: float | None) -> str:
    if temperature is None:
        return MISSING
    return f"temperature {temperature:g}" if temperature else "greedy"


def detectable_gain(pair: Pair) -> str:
    """Format the smallest gain that a pair's cases would detect. It is rounded up, so as not to flatter."""
    if pair.detectable_gain is None:
        return MISSING if pair.success_changes is None else "too few cases"
    points = math.ceil(100 * pair.detectable_gain)
    return f"{points} point{'s' * (points != 1)}"


def wins_ties_losses(pair: Pair) -> str:
    return MISSING if pair.wins is None else f"{pair.wins} / {pair.ties} / {pair.losses}"


def verdict(pair: Pair) -> str:
    if not pair.n:
        return "not comparable"
    return "not enough evidence" if pair.verdict == "unclear" else pair.verdict


def describe_difference(found: Difference) -> str:
    """Say where a re-run first differed from the stored episode."""
    where = f"At turn {found.turn}" if found.turn else "At the reset"
    return f"{where}, {found.field} was {found.stored} and is now {found.now}."


def describe_rerun(found: Rerun) -> str:
    """Say how a re-run went: its first difference, why it was not checked, or that nothing changed."""
    return (
        describe_difference(found.difference)
        if found.difference
        else found.cause or "Every answer was the same."
    )


def reward_parts(episode: EpisodeSummary) -> str:
    """Format an episode's total reward, with its named parts in brackets."""
    parts = ", ".join(f"{name} {value:z.4g}" for name, value in episode.rewards.items())
    return number(episode.reward) + (f" ({parts})" if parts else "")


def describe_alert(found: Alert) -> str:
    since = f", from step {found.step}" if found.step and found.advice else ""
    return f"{found.code}{since}: {found.message} {found.advice}".strip()


def describe_import(run: ImportedRun) -> str:
    """Say whether an import was new, what format it had and how much it held."""
    contents = (
        f"{run.held_out_episodes:,} episodes"
        if run.kind == "eval"
        else f"{len(run.metric_names)} metrics to step {run.step:,}"
    )
    origin = run.provenance.get("format") if run.source == "import" else "archive"
    outcome = "imported" if run.is_new else "corrected" if run.is_corrected else "already imported"
    return f"{outcome} ({origin}), {contents}"


def overlap_warning(count: int) -> str:
    """Return the warning that `count` evaluation cases also occur in training."""
    return (
        f"{count} of the validation and held-out cases also occur in training, so a score on them may show "
        "memory and not skill. Take them out of one split."
    )


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def share_done(progress: Progress | None) -> float:
    return min(1.0, progress.done / progress.total) if progress and progress.total else 0.0


def time_left(progress: Progress) -> str:
    left = progress.seconds_left
    return f"about {duration(left)} left" if left and left >= 1 else ""


def result_label(episode: EpisodeSummary) -> str:
    """Label an episode: success, failure, invalid action, unscored, or scored if success is not judged."""
    if episode.outcome == "unscored":
        return "unscored"
    if episode.success:
        return "success"
    if episode.outcome == "invalid":
        return "invalid action"
    return "scored" if episode.success is None else "failure"


def result_with_icon(episode: EpisodeSummary) -> str:
    """Return an episode's result label with an icon before it."""
    return f"{_ICONS[result_label(episode)]} {result_label(episode)}"


def case_result(samples: Sequence[EpisodeSummary]) -> str:
    """Sum up one policy's episodes of one case, ending with their mean reward: "◐ 3 of 8  0.375"."""
    rewards = [each.reward for each in samples if each.reward is not None]
    judged = [each.success for each in samples if each.success is not None]
    if len(samples) == 1 or not rewards:
        result = result_with_icon(samples[0])
    elif judged:
        icon = _ICONS["success"] if all(judged) else "◐" if any(judged) else _ICONS["failure"]
        result = f"{icon} {sum(judged)} of {len(judged)}"
    else:
        result = f"{_ICONS['scored']} {len(rewards)} scored"
    return f"{result}  {number(fmean(rewards) if rewards else None)}"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms" if seconds < 0.01 else f"{1000 * seconds:,.0f} ms"


def yes_or_no(answer: bool | None) -> str:
    return "unknown" if answer is None else "yes" if answer else "no"


def preflight_facts(preflight: Preflight) -> dict[str, str]:
    """Return a preflight's headline facts, by label."""
    latency, opened = preflight.latency, preflight.sessions_opened
    if not preflight.has_server:
        return {"Replays": yes_or_no(preflight.replayable)}
    return {
        "Median latency": milliseconds(latency.median_seconds) if latency else "unknown",
        "Sessions": str(preflight.max_sessions or (f"{opened} or more" if opened else "unknown")),
        "Replays": yes_or_no(preflight.replayable),
        "Seeds pick the case": yes_or_no(preflight.seed_picks_case),
    }


def preflight_verdict(preflight: Preflight) -> str:
    """Say in one phrase which runs a preflight allows."""
    if not preflight.can_train:
        return "It can be evaluated, but not trained on" if preflight.ok else "No run can start on it"
    if preflight.latency is None:
        return "Not checked"
    codes = {each.code for each in preflight.findings}
    if "nothing_accepted" in codes:
        return "Not shown to be trainable: no action was accepted"
    if "no_reward" in codes:
        return "Not shown to be trainable: no reward was sent"
    if "action_hangs" in codes:
        return "Not ready: an action hangs"
    warnings = sum(each.severity == "warning" for each in preflight.findings)
    if "incomplete" in codes:
        others = f", with {warnings - 1} warning{'s' * (warnings > 2)}" if warnings > 1 else ""
        return f"Only partly checked{others}"
    return f"Ready to train, with {warnings} warning{'s' * (warnings > 1)}" if warnings else "Ready to train"


def describe_outage(found: Outage) -> str:
    """Say when a server went down, for how long, and why."""
    since = f"{found.started_at.astimezone():%H:%M:%S}"
    if found.ended_at is None:
        return f"Down since {since}; waiting until {found.waits_until.astimezone():%H:%M:%S}. {found.cause}"
    length = duration((found.ended_at - found.started_at).total_seconds())
    ending = "then back" if found.state == "recovered" else "then given up on"
    return f"Down from {since} for {length}, {ending}. {found.cause}"
