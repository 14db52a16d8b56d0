"""Comparing policies on their held-out episodes, and runs by their settings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection

from rollboard.backend.analysis.compare import (
    RunContext,
    case_changes,
    compare,
    group_by_policy,
    policy_labels,
)
from rollboard.backend.analysis.differences import (
    confounding_settings,
    find_differences,
    flatten_settings,
    flatten_versions,
)
from rollboard.backend.analysis.scores import Episodes
from rollboard.backend.config.evaluation import GREEDY_SUFFIX, EvaluationSettings
from rollboard.backend.config.outside_spec import parse_stored_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import FALLBACK
from rollboard.backend.core.errors import BadInput
from rollboard.backend.rollouts.policies.server import is_server
from rollboard.backend.schemas.comparisons import (
    CaseChange,
    Comparison,
    PolicyName,
    PolicyScore,
    RunDifferences,
    mixes_decoding,
)
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.runs import EpisodeSummary
from rollboard.backend.server.queries.lookup import find_episode, find_run
from rollboard.storage import endpoints, episodes
from rollboard.storage.database import Row


def compare_policies(
    connection: Connection, references: Sequence[str], policies: Sequence[str] = ()
) -> Comparison:
    """Compare the runs' policies, or only those named, with cautions about what may skew the result.

    Raises BadInput if a run has no held-out episodes.
    """
    rows = _find_runs(connection, references)
    first_episodes = _load_first_episodes(connection, rows)
    selected = _select_policies(first_episodes, policies) if policies else first_episodes
    played = _load_held_out(connection, rows, selected)
    comparison = compare(played, {row["id"]: _origin(connection, row) for row in rows})
    rows = [row for row in rows if any(policy.run_id == row["id"] for policy in comparison.policies)]
    comparison.cautions = [
        f"{row['name']} is {row['status']}, so its policies may not have played all the cases."
        for row in rows
        if row["status"] != "succeeded"
    ]
    comparison.cautions += [
        f"{row['name']} has cases that occur both in training and in evaluation."
        for row in rows
        if row["provenance"].get("overlapping_cases")
    ]
    comparison.cautions += [
        f"{policy.label} has {policy.unscored} unscored of {policy.scored + policy.unscored} episodes. "
        "They are left out, which flatters it if they were the hard ones."
        for policy in comparison.policies
        if policy.unscored
    ]
    for policy in comparison.policies:
        comparison.cautions += _missing_reward_cautions(policy.label, played[policy.name])
        comparison.cautions += _missing_sample_cautions(policy)
    unlike = confounding_settings([RunSpec(**row["spec"]) for row in rows if row["source"] == "rollboard"])
    if len({row["provenance"].get("task_file_hash") for row in rows}) > 1:
        unlike.append("the task's code")
    if unlike:
        comparison.cautions.append(
            f"The runs differ in {', '.join(unlike)}, which can change a score by itself."
        )
    return comparison


def policy_names(connection: Connection, references: Sequence[str]) -> list[PolicyName]:
    """List the policies that have held-out episodes in these runs."""
    rows = _find_runs(connection, references)
    runs = {row["id"]: RunContext(row["name"], temperatures=_temperatures(row)) for row in rows}
    played = _load_first_episodes(connection, rows)
    labels = policy_labels(played, {name: runs[own[0].run_id] for name, own in played.items()})
    return [PolicyName(name=name, policy=own[0].policy, label=labels[name]) for name, own in played.items()]


def compare_cases(connection: Connection, references: Sequence[str], a: str, b: str) -> list[CaseChange]:
    """Compare policies `a` and `b` case by case.

    The result is empty if an environment ignores seeds, or if one policy is greedy and the other sampled.
    """
    rows = _find_runs(connection, references)
    first_episodes = _load_first_episodes(connection, rows)
    if not {a, b} <= first_episodes.keys():
        raise BadInput(f"a, b: give two of {', '.join(first_episodes)}.")
    by_id, firsts = {row["id"]: row for row in rows}, (first_episodes[a][0], first_episodes[b][0])
    sides = [(_origin(connection, by_id[first.run_id]), first.policy) for first in firsts]
    temperatures = (run.temperatures.get(policy) for run, policy in sides)
    if any(run.ignores_seeds for run, _ in sides) or mixes_decoding(*temperatures):
        return []
    played = _load_held_out(connection, rows, {name: first_episodes[name] for name in (a, b)})
    return case_changes(played[a], played[b])


def compare_runs(connection: Connection, references: Sequence[str]) -> RunDifferences:
    """Return the settings, versions and prompts in which the runs differ."""
    rows = _find_runs(connection, references)
    prompts, note = _compare_prompts(connection, rows)
    return RunDifferences(
        runs=[row["id"] for row in rows],
        settings=find_differences([flatten_settings(parse_stored_spec(row["spec"])) for row in rows]),
        versions=find_differences([flatten_versions(row["provenance"]) for row in rows]),
        prompts=prompts if len(set(prompts) - {None}) > 1 else [],
        prompts_note=note,
    )


def _find_runs(connection: Connection, references: Sequence[str]) -> list[Row]:
    return list({row["id"]: row for row in (find_run(connection, each) for each in references)}.values())


def _load_held_out(
    connection: Connection, rows: Sequence[Row], first_episodes: Mapping[str, Episodes]
) -> dict[str, Episodes]:
    """Load all the held-out episodes of the policies in `first_episodes`, and of no other."""
    numbers = {row["id"]: row["number"] for row in rows}
    return {
        name: [
            EpisodeSummary(**each)
            for each in episodes.summaries(connection, numbers[first.run_id], "held_out", policy=first.policy)
        ]
        for name, (first,) in first_episodes.items()
    }


def _load_first_episodes(connection: Connection, rows: Sequence[Row]) -> Mapping[str, Episodes]:
    """Map each policy's name to a list of its first held-out episode."""
    held_out, firsts = [], episodes.first_of_each_policy(connection, [row["number"] for row in rows])
    for row in rows:
        if not (played := [each for each in firsts if each["run_id"] == row["id"]]):
            cause = f"it is {row['status']}, and policies are evaluated at a run's end"
            if row["source"] != "rollboard":
                cause = "it has only its training. Overlay its curves, or import a table of its evaluation"
            raise BadInput(f"Run {row['id']} has no held-out episodes to compare: {cause}.")
        held_out += [EpisodeSummary(**each) for each in played]
    return group_by_policy(held_out)


def _select_policies(played: Mapping[str, Episodes], names: Sequence[str]) -> dict[str, Episodes]:
    """Keep the named policies. A bare name, such as `trained`, means that policy of every run."""
    if set(names) - {name for key, episodes in played.items() for name in (key, episodes[0].policy)}:
        raise BadInput(f"policy: these runs have no such policy. Choose from: {', '.join(played)}.")
    return {key: episodes for key, episodes in played.items() if {key, episodes[0].policy} & set(names)}


def _missing_reward_cautions(label: str, played: Episodes) -> Iterator[str]:
    scored = [each for each in played if each.reward is not None]
    for name, count in Counter(name for each in scored for name in each.rewards).items():
        if count < len(scored):
            yield (
                f"{label}: the reward {name} gave no value for {len(scored) - count} of {len(scored)} "
                "episodes, which are scored without it. If that was a failure, it should raise."
            )


def _missing_sample_cautions(policy: PolicyScore) -> Iterator[str]:
    cases = policy.pass_at_k_cases.get(str(policy.samples), policy.cases)
    if policy.samples > 1 and cases < policy.cases:
        yield (
            f"{policy.label}: {cases} of {policy.cases} cases have all {policy.samples} samples judged. "
            "Each pass@k leaves out the cases with fewer than k."
        )


def _temperatures(row: Row) -> dict[str, float]:
    """Return the temperature of each model that a run may have evaluated, by policy. Scripts have none."""
    if row["source"] != "rollboard":
        return {}
    settings = EvaluationSettings(**row["spec"]["evaluation"])
    if row["kind"] == "train":
        models = ["base", "warm-start", "trained"]
        greedy = {name + GREEDY_SUFFIX: 0.0 for name in models}
    else:  # Only the job can tell a model's name from a function's, and it lists those that it loaded.
        models, greedy = [*row["provenance"].get("policies", ()), *filter(is_server, settings.policies)], {}
    names = [*models, *(f"{name}+{FALLBACK}" for name in models)]
    return dict.fromkeys(names, settings.effective_temperature) | greedy


def _origin(connection: Connection, row: Row) -> RunContext:
    preflight = endpoints.preflight(connection, row["number"])
    # Nothing says that two imported tables are of one task, unless they share cases.
    subject = row["task"] if row["source"] == "rollboard" else row["id"]
    ignores_seeds = bool(preflight and Preflight(**preflight).ignores_seeds)
    constrained = row["source"] == "rollboard" and row["spec"].get("rollouts", {}).get("constrained", False)
    return RunContext(row["name"], subject, ignores_seeds, _temperatures(row), constrained)


def _compare_prompts(connection: Connection, rows: Sequence[Row]) -> tuple[list[str | None], str]:
    """Return each run's first prompt for a case that all have played, and a note on how they compare.

    If the runs share no case, return their system prompts.
    """
    cases = [episodes.first_of_each_case(connection, row["number"]) for row in rows]
    shared = next(
        (key for each in cases for key in each if all(key in other for other in cases if other)), None
    )
    prompts: list[str | None] = []
    for own in cases:
        turns = find_episode(connection, own[shared or next(iter(own))]).episode.own_turns if own else []
        messages = [each for turn in turns[:1] for each in turn.prompt if shared or each["role"] == "system"]
        prompts.append(
            "\n".join(f"[{each['role']}] {each['content']}" for each in messages) if turns else None
        )
    if sum(each is not None for each in prompts) < 2:
        return prompts, "Prompts cannot be compared until two runs have played an episode."
    subject = (
        "The runs share no case. Their system prompts" if shared is None else "For a shared case, the prompts"
    )
    return prompts, f"{subject} {'differ' if len(set(prompts) - {None}) > 1 else 'are the same'}."
