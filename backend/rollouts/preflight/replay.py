"""Preflight checks of determinism: whether episodes repeat, and whether seeds and arguments change them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from pydantic import JsonValue

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.envs.environment import EnvironmentFailure, StepResult
from rollboard.backend.envs.openenv.client import OpenEnvSession
from rollboard.backend.rollouts.preflight.context import PreflightContext, drop_unscored
from rollboard.backend.rollouts.sessions.description import run_in_session

_FRESH_DRAWS = 8
_RECURRENCE_DRAWS = 48
# At this share there are at most about 55 cases, and a run's resets find a given one 97 times in 100.
_MIN_REPEATED_SHARE = 1 / 3
_MAX_KINDS = 4
_MAX_ARGUMENTS = 12


def check_replay(context: PreflightContext, episodes: Sequence[Episode]) -> None:
    """Check that the same seed and actions give the same results.

    `episodes` must have been played without error, each on its own connection.
    """
    report, scenario = context.report, episodes[0].scenario
    pairs = [(each, again) for each in episodes for again in drop_unscored([context.repeat(each)])]
    starts = [episodes[0].first_observation or {}]
    with suppress(EnvironmentFailure):
        for _ in _timed_range(context, _FRESH_DRAWS):
            starts.append(run_in_session(context.pool, scenario, lambda _, first: first.observation))
    compared = [(each, starts[0]) for each in starts]
    compared += [(a.first_observation or {}, b.first_observation or {}) for a, b in pairs]
    if differing := _differing_fields(context, compared):
        report.replayable = report.seed_picks_case = False
        _check_recurrence(context, scenario, differing)
    elif pairs:
        report.replayable = all(context.trace(a) == context.trace(b) for a, b in pairs)
        turns = [each for a, b in pairs for each in zip(a.turns, b.turns, strict=False)]
        differing = _differing_fields(context, [(a.observation or {}, b.observation or {}) for a, b in turns])
    if report.replayable is False:
        context.add_finding(
            "not_replayable",
            "warning",
            f"The same seed and actions gave different results ({differing or 'reward or length'}). Part of "
            "a group's differences is then luck, each episode needs a session of its own, and a dropped one "
            "may stay unscored. Seed all of the server's randomness from reset's seed. If the fields are "
            "only clocks or ids, list them in definition.unstable_fields.",
        )


def _timed_range(context: PreflightContext, most: int) -> Iterator[int]:
    """Count up to `most`, stopping once a quarter of the remaining time has gone."""
    endpoint = context.pool.endpoint
    keep = 0.75 * endpoint.seconds_left
    return takewhile(lambda _: endpoint.seconds_left > keep, range(most))


def _differing_fields(context: PreflightContext, pairs: Sequence[tuple[dict[str, JsonValue], ...]]) -> str:
    names: set[str] = set()
    for pair in pairs:
        a, b = (
            {k: context.task.fingerprint({k: v}) for k, v in context.task.stable_part(each).items()}
            for each in pair
        )
        names |= {name for name, _ in a.items() ^ b.items()}
    return f"in {', '.join(sorted(names)[:6])}" if names else ""


def _check_recurrence(context: PreflightContext, scenario: Scenario, differing: str) -> None:
    drawn: list[str] = []

    def draw(session: OpenEnvSession, _first: StepResult) -> None:
        for _ in _timed_range(context, _RECURRENCE_DRAWS - len(drawn)):
            drawn.append(context.task.fingerprint(session.reset(scenario).observation))

    with suppress(EnvironmentFailure):
        run_in_session(context.pool, scenario, draw)
    cases = len(set(drawn))
    # One case alone means that a connection keeps the case it was born with, so resets find no other.
    context.report.cases_recur = cases > 1 and len(drawn) - cases >= _MIN_REPEATED_SHARE * len(drawn)
    summary = f"One seed gave different first observations ({differing}), so the server ignores seeds."
    if context.report.cases_recur:
        context.add_finding(
            "seed_ignored",
            "warning",
            f"{summary} Its cases recur ({cases} in {len(drawn)} resets), so a group is reset until it "
            "shares one. Held-out cases are then not unseen, and policies play different ones. Use the seed "
            "in reset.",
        )
    else:
        context.add_finding(
            "seed_ignored",
            "eval_only",
            f"{summary} Resetting does not bring a case back ({cases} in {len(drawn)} resets). GRPO compares "
            "replies to one case, so this server can be evaluated but not trained on. Use the seed in reset. "
            "If the fields are only clocks or ids, list them in definition.unstable_fields.",
        )


def check_reuse(context: PreflightContext, episode: Episode) -> None:
    """Check that an episode goes the same way when it is played twice on one connection."""
    actions = [turn.action or {} for turn in episode.turns if turn.observation is not None]

    def play_twice(session: OpenEnvSession, first: StepResult) -> bool:
        traces = []
        for is_second in (False, True):
            results = [session.reset(episode.scenario) if is_second else first]
            for action in actions:
                if results[-1].done or context.is_unlisted(action, results[-1].observation):
                    break
                results.append(session.step(action))
            traces.append([(context.task.fingerprint(each.observation), each.reward) for each in results])
        return traces[0] == traces[1]

    with suppress(EnvironmentFailure):
        context.report.replayable_when_reused = run_in_session(context.pool, episode.scenario, play_twice)
    if context.report.replayable and context.report.replayable_when_reused is False:
        context.add_finding(
            "reuse_differs",
            "note",
            "A second episode on one connection differs from the first. Runs open a new connection for each "
            "episode, so they are not affected; but cases that only a second reset reaches are never played.",
        )


def check_seeds(context: PreflightContext, episodes: Sequence[Episode]) -> None:
    """Check that different seeds give different cases.

    A seed may pick something that the first observation hides, so whole episodes are compared.
    """
    if not context.report.replayable:
        return
    seeds = [each.seed for each in islice(context.scenarios, 1, 7)] or [episodes[0].scenario.seed + 1]
    others = [
        (episode, episode.scenario.model_copy(update={"seed": seed}))
        for seed in dict.fromkeys([*seeds, max(seeds) + 1, max(seeds) + 2])
        for episode in episodes
        if seed != episode.scenario.seed
    ]
    context.report.seed_picks_case = _any_differs(context, others[:16])
    if context.report.seed_picks_case is False:
        context.add_finding(
            "seed_ignored",
            "warning",
            "Different seeds gave the same observations and rewards. If they all are one case, training and "
            "held-out cases are the same, and a score says nothing about unseen ones. Use the seed in reset, "
            "or list scenarios whose reset arguments differ.",
        )


def check_arguments(context: PreflightContext, episodes: Sequence[Episode]) -> None:
    """Warn of each reset argument that changes nothing when it is left out or altered."""
    if not (context.report.replayable and context.is_url_task):
        return
    kinds = list({str(each.scenario.reset_arguments): each for each in episodes}.values())[:_MAX_KINDS]
    names = dict.fromkeys(name for each in kinds for name in each.scenario.reset_arguments)
    for name in islice(names, _MAX_ARGUMENTS):
        changed = [
            (episode, episode.scenario.model_copy(update={"reset_arguments": arguments}))
            for episode in episodes
            for arguments in _other_arguments(episode.scenario.reset_arguments, name)
        ]
        if _any_differs(context, changed[:9]) is False:
            context.add_finding(
                "reset_argument_ignored",
                "warning",
                f"The reset argument {name} changed nothing, whether left out or altered. Servers drop "
                "unknown arguments silently, so you may not be getting the cases that you ask for. Check its "
                'spelling and its JSON type: "2" is not 2.',
            )


def _other_arguments(arguments: dict[str, JsonValue], name: str) -> Iterator[dict[str, JsonValue]]:
    """Yield the arguments with `name` left out, and then altered, since its value may be the default."""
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


def _any_differs(context: PreflightContext, variants: Sequence[tuple[Episode, Scenario]]) -> bool | None:
    """Return whether any episode goes differently on its changed scenario, or None if too few played.

    A refused reset counts as a difference: the server has noticed the change.
    """
    same = 0
    for episode, scenario in variants:
        again = context.repeat(episode, scenario)
        if again.error is None and context.trace(again) == context.trace(episode):
            same += 1
        elif again.error is None or again.error.startswith("The server answered"):
            return True
    return False if same >= min(3, len(variants)) > 0 else None
