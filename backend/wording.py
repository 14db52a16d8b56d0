"""How numbers and findings are put into words, alike on the pages and in the terminal."""

from rollboard.backend.records import EpisodeSummary, Pair, Progress

MISSING = "-"


def number(value: float | None, sign: str = "") -> str:
    return MISSING if value is None else f"{value:{sign}.3f}"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.0%}"


def points(difference: float | None) -> str:
    return MISSING if difference is None else f"{100 * difference:+.0f} points"


def interval(pair: Pair) -> str:
    return MISSING if pair.ci_low is None else f"{number(pair.ci_low, '+')} to {number(pair.ci_high, '+')}"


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
    return "invalid action" if episode.outcome == "invalid" else "failure"
