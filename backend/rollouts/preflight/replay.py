"""Whether episodes repeat, and whether seeds and reset arguments change them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from pydantic import JsonValue

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.envs.environment import EnvironmentFailure, StepResult
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.rollouts.preflight.trials import Trials, played_out
from rollboard.backend.rollouts.sessions.description import in_session

_FRESH_DRAWS = 8
_RECURRENCE_DRAWS = 48
# At this share there are at most about 55 cases, and a run's resets find a given one 97 times in 100.
_MIN_REPEATED_SHARE = 1 / 3
_MAX_KINDS = 4
_MAX_ARGUMENTS = 12


def check_replay(trials: Trials, episodes: Sequence[Episode]) -> None:
    """`episodes` are played out, each on its own connection."""
    report, scenario = trials.report, episodes[0].scenario
    pairs = [(each, again) for each in episodes for again in played_out([trials.repeat(each)])]
    starts = [episodes[0].first_observation or {}]
    with suppress(EnvironmentFailure):
        for _ in _while_affordable(trials, _FRESH_DRAWS):
            starts.append(in_session(trials.pool, scenario, lambda _, first: first.observation))
    compared = [(each, starts[0]) for each in starts]
    compared += [(a.first_observation or {}, b.first_observation or {}) for a, b in pairs]
    if differing := _differing_fields(trials, compared):
        report.replayable = report.seed_picks_case = False
        _check_recurrence(trials, scenario, differing)
    elif pairs:
        report.replayable = all(trials.trace(a) == trials.trace(b) for a, b in pairs)
        turns = [each for a, b in pairs for each in zip(a.turns, b.turns, strict=False)]
        differing = _differing_fields(trials, [(a.observation or {}, b.observation or {}) for a, b in turns])
    if report.replayable is False:
        trials.find(
            "not_replayable",
            "warning",
            f"The same seed and actions gave different results ({differing or 'reward or length'}). Part of "
            "a group's differences is then luck, each episode needs a session of its own, and a dropped one "
            "may stay unscored. Seed all of the server's randomness from reset's seed. If the fields are "
            "only clocks or ids, list them in definition.unstable_fields.",
        )


def _while_affordable(trials: Trials, most: int) -> Iterator[int]:
    """Counts, until a quarter of the time that is left has gone."""
    endpoint = trials.pool.endpoint
    keep = 0.75 * endpoint.seconds_left
    return takewhile(lambda _: endpoint.seconds_left > keep, range(most))


def _differing_fields(trials: Trials, pairs: Sequence[tuple[dict[str, JsonValue], ...]]) -> str:
    names: set[str] = set()
    for pair in pairs:
        a, b = (
            {k: trials.task.fingerprint({k: v}) for k, v in trials.task.stable_part(each).items()}
            for each in pair
        )
        names |= {name for name, _ in a.items() ^ b.items()}
    return f"in {', '.join(sorted(names)[:6])}" if names else ""


def _check_recurrence(trials: Trials, scenario: Scenario, differing: str) -> None:
    drawn: list[str] = []

    def draw(session: OpenEnvSession, _first: StepResult) -> None:
        for _ in _while_affordable(trials, _RECURRENCE_DRAWS - len(drawn)):
            drawn.append(trials.task.fingerprint(session.reset(scenario).observation))

    with suppress(EnvironmentFailure):
        in_session(trials.pool, scenario, draw)
    cases = len(set(drawn))
    # One case alone means that a connection keeps the case it was born with, so resets find no other.
    trials.report.cases_recur = cases > 1 and len(drawn) - cases >= _MIN_REPEATED_SHARE * len(drawn)
    opening = f"One seed gave different first observations ({differing}), so the server ignores seeds."
    if trials.report.cases_recur:
        trials.find(
            "seed_ignored",
            "warning",
            f"{opening} Its cases recur ({cases} in {len(drawn)} resets), so a group is reset until it "
            "shares one. Held-out cases are then not unseen, and policies play different ones. Use the seed "
            "in reset.",
        )
    else:
        trials.find(
            "seed_ignored",
            "eval_only",
            f"{opening} Resetting does not bring a case back ({cases} in {len(drawn)} resets). GRPO compares "
            "replies to one case, so this server can be evaluated but not trained on. Use the seed in reset. "
            "If the fields are only clocks or ids, list them in definition.unstable_fields.",
        )


def check_reuse(trials: Trials, episode: Episode) -> None:
    """The episode twice on one connection."""
    actions = [turn.action or {} for turn in episode.turns if turn.observation is not None]

    def play_twice(session: OpenEnvSession, first: StepResult) -> bool:
        traces = []
        for is_second in (False, True):
            start = session.reset(episode.scenario) if is_second else first
            results = [start, *map(session.step, actions)]
            traces.append([(trials.task.fingerprint(each.observation), each.reward) for each in results])
        return traces[0] == traces[1]

    with suppress(EnvironmentFailure):
        trials.report.replayable_when_reused = in_session(trials.pool, episode.scenario, play_twice)
    if trials.report.replayable and trials.report.replayable_when_reused is False:
        trials.find(
            "reuse_differs",
            "note",
            "A second episode on one connection differs from the first. Runs open a new connection for each "
            "episode, so they are not affected; but cases that only a second reset reaches are never played.",
        )


def check_seeds(trials: Trials, episodes: Sequence[Episode]) -> None:
    """A seed may pick something that the first observation hides, so whole episodes are compared."""
    if not trials.report.replayable:
        return
    seeds = [each.seed for each in islice(trials.scenarios, 1, 7)] or [episodes[0].scenario.seed + 1]
    others = [
        (episode, episode.scenario.model_copy(update={"seed": seed}))
        for seed in dict.fromkeys([*seeds, max(seeds) + 1, max(seeds) + 2])
        for episode in episodes
        if seed != episode.scenario.seed
    ]
    trials.report.seed_picks_case = _any_differs(trials, others[:16])
    if trials.report.seed_picks_case is False:
        trials.find(
            "seed_ignored",
            "warning",
            "Different seeds gave the same observations and rewards. If they all are one case, training and "
            "held-out cases are the same, and a score says nothing about unseen ones. Use the seed in reset, "
            "or list scenarios whose reset arguments differ.",
        )


def check_arguments(trials: Trials, episodes: Sequence[Episode]) -> None:
    if not (trials.report.replayable and trials.is_url_task):
        return
    kinds = list({str(each.scenario.reset_arguments): each for each in episodes}.values())[:_MAX_KINDS]
    for name in list(dict.fromkeys(name for each in kinds for name in each.scenario.reset_arguments))[
        :_MAX_ARGUMENTS
    ]:
        changed = [
            (episode, episode.scenario.model_copy(update={"reset_arguments": arguments}))
            for episode in episodes
            for arguments in _other_arguments(episode.scenario.reset_arguments, name)
        ]
        if _any_differs(trials, changed[:9]) is False:
            trials.find(
                "reset_argument_ignored",
                "warning",
                f"The reset argument {name} changed nothing, whether left out or altered. Servers drop "
                "unknown arguments silently, so you may not be getting the cases that you ask for. Check its "
                "spelling "
                'and its JSON type: "2" is not 2.',
            )


def _other_arguments(arguments: dict[str, JsonValue], name: str) -> Iterator[dict[str, JsonValue]]:
    """Left out, and then altered, since the given value may be the default."""
    if name not in arguments:
        return
    yield {key: value for key, value in arguments.items() if key != name}
    match value := arguments[name]:
        case bool():
            yield {**arguments, name: not value}
        case int() | float():
            yield {**arguments, name: 2 * value + 1}
        case str():
            yield {**arguments, name: f"other {value}"}


def _any_differs(trials: Trials, trials_of: Sequence[tuple[Episode, Scenario]]) -> bool | None:
    """None if too few could be played to tell. A reset that is refused has noticed the change."""
    same = 0
    for episode, scenario in trials_of:
        again = trials.repeat(episode, scenario)
        if again.error is None and trials.trace(again) == trials.trace(episode):
            same += 1
        elif again.error is None or again.error.startswith("The server answered"):
            return True
    return False if same >= min(3, len(trials_of)) > 0 else None
