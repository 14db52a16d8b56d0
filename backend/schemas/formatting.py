"""How numbers and findings are put into words, alike on the pages and in the terminal."""

from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.replay import Difference, Rerun
from rollboard.backend.schemas.runs import Alert, EpisodeSummary, ImportedRun, Interval, Pair, Progress

MISSING = "-"
NO_SPREAD = "all cases alike"  # An interval of no width would claim certainty.
NO_REPLAY = (
    "A reply to a stored state is scored by replaying the actions that led there, so the same seed and "
    "actions must always give the same state. Set rollouts.mode to episodes, or make the server replay."
)
_MARKS = {"success": "✓", "failure": "✗", "invalid action": "⚠", "unscored": "?", "scored": "•"}
SEVERITIES = {"error": "stops every run", "eval_only": "stops training", "warning": "warning", "note": "note"}


def heading(code: str) -> str:
    """An alert's or a finding's code, as words."""
    return code.replace("_", " ").capitalize().replace("Kl ", "KL ").replace("openenv", "OpenEnv")


def number(value: float | None, sign: str = "") -> str:
    return MISSING if value is None else f"{value:{sign}z.3f}"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.0%}"


def points(difference: float | None) -> str:
    return MISSING if difference is None else f"{100 * difference:+z.0f} points"


def interval(pair: Pair) -> str:
    if pair.ci_low is None or pair.ci_high is None:
        return MISSING
    return NO_SPREAD if pair.ci_high - pair.ci_low < 1e-12 else f"{pair.ci_low:+.3f} to {pair.ci_high:+.3f}"


def success_gain(pair: Pair) -> str:
    low, high = pair.success_ci_low, pair.success_ci_high
    span = "" if low is None or high is None else f" ({100 * low:+.0f} to {100 * high:+.0f})"
    return points(pair.success_delta) + span


def cases(pair: Pair) -> str:
    return f"{pair.n} {'paired' if pair.paired else 'unpaired'}"


def span(interval: Interval | None, is_share: bool = False) -> str:
    if interval is None:
        return MISSING
    return (
        NO_SPREAD
        if interval[1] - interval[0] < 1e-12
        else " to ".join(map(percent if is_share else number, interval))
    )


def record(pair: Pair) -> str:
    return MISSING if pair.wins is None else f"{pair.wins} / {pair.ties} / {pair.losses}"


def verdict(pair: Pair) -> str:
    return (
        "not comparable"
        if not pair.n
        else "not enough evidence"
        if pair.verdict == "unclear"
        else pair.verdict
    )


def difference(found: Difference) -> str:
    where = f"At turn {found.turn}" if found.turn else "At the reset"
    return f"{where}, {found.field} was {found.stored} and is now {found.now}."


def rerun(result: Rerun) -> str:
    return (
        difference(result.difference) if result.difference else result.cause or "Every answer was the same."
    )


def reward_parts(episode: EpisodeSummary) -> str:
    parts = ", ".join(f"{name} {value:z.4g}" for name, value in episode.rewards.items())
    return number(episode.reward) + (f" ({parts})" if parts else "")


def alert(found: Alert) -> str:
    since = f", from step {found.step}" if found.step and found.advice else ""
    return f"{found.code}{since}: {found.message} {found.advice}".strip()


def imported(run: ImportedRun) -> str:
    held = (
        f"{run.held_out_episodes:,} episodes"
        if run.kind == "eval"
        else f"{len(run.metric_names)} metrics to step {run.step:,}"
    )
    read = run.provenance.get("format") if run.source == "import" else "archive"
    return f"{'imported' if run.is_new else 'already imported'} ({read}), {held}"


def overlap(count: int) -> str:
    return (
        f"{count} of the validation and held-out cases also occur in training, so a score on them may show "
        "memory and not skill. Take them out of one split."
    )


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def time_left(progress: Progress) -> str:
    left = progress.seconds_left
    return f"about {duration(left)} left" if left and left >= 1 else ""


def result(episode: EpisodeSummary) -> str:
    if episode.outcome == "unscored":
        return "unscored"
    if episode.success:
        return "success"
    if episode.outcome == "invalid":
        return "invalid action"
    return "scored" if episode.success is None else "failure"


def marked_result(episode: EpisodeSummary) -> str:
    return f"{_MARKS[result(episode)]} {result(episode)}"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms" if seconds < 0.01 else f"{1000 * seconds:,.0f} ms"


def yes_or_no(answer: bool | None) -> str:
    return "unknown" if answer is None else "yes" if answer else "no"


def preflight_facts(preflight: Preflight) -> dict[str, str]:
    latency, opened = preflight.latency, preflight.sessions_opened
    return {
        "Median latency": milliseconds(latency.median_seconds) if latency else "unknown",
        "Sessions": str(preflight.max_sessions or (f"{opened} or more" if opened else "unknown")),
        "Replays": yes_or_no(preflight.replayable),
        "Seeds pick the case": yes_or_no(preflight.seed_picks_case),
    }


def preflight_verdict(preflight: Preflight) -> str:
    if not preflight.can_train:
        return "It can be evaluated, but not trained on" if preflight.ok else "No run can start on it"
    if preflight.latency is None:
        return "Not checked"
    warnings = sum(each.severity == "warning" for each in preflight.findings)
    return f"Ready to train, with {warnings} warning{'s' * (warnings > 1)}" if warnings else "Ready to train"


def outage(outage: Outage) -> str:
    since = f"{outage.started_at.astimezone():%H:%M:%S}"
    if outage.ended_at is None:
        return f"Down since {since}; waiting until {outage.waits_until.astimezone():%H:%M:%S}. {outage.cause}"
    length = duration((outage.ended_at - outage.started_at).total_seconds())
    ending = "then back" if outage.state == "recovered" else "then given up on"
    return f"Down from {since} for {length}, {ending}. {outage.cause}"
