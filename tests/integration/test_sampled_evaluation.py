"""`evaluation.samples` and `evaluation.temperature`, in real jobs."""

from collections import defaultdict

import pytest
from support.jobs import run_to_end
from unit.rollouts.test_server_policy import completion, mock_server

from rollboard.backend.core.errors import BadInput


def replies(runner, run, policy):
    """Return the policy's held-out replies, in a list for each case."""
    cases = defaultdict(list)
    for each in runner.episodes(run.id, "held_out"):
        if each.policy == policy:
            cases[each.scenario_key].append(each.reply)
    return list(cases.values())


def evaluate(runner, policies, spec=(), **settings):
    evaluation = {"policies": policies, "episodes": 6, **settings}
    return run_to_end(runner, {"task": "bank", "kind": "eval", **dict(spec), "evaluation": evaluation})


def test_a_training_run_reports_sampled_and_greedy_success_and_an_evaluation_repeats_both(runner, tiny_spec):
    evaluation = {"episodes": 6, "samples": 8, "validation_episodes": 2, "fallback": "expert"}
    run = run_to_end(
        runner, tiny_spec | {"steps": 1, "warm_start": {"source": "none"}, "evaluation": evaluation}
    )
    assert run.progress.done == run.progress.total == run.held_out_episodes
    assert len(runner.episodes(run.id, "validation")) == 2 * 2
    assert [
        (p.label, p.temperature, p.scored, list(p.pass_at_k)[-1]) for p in runner.compare([run.id]).policies
    ] == [
        ("base (sampled)", 1, 48, "8"),
        ("base+greedy", 0, 6, "1"),
        ("trained (sampled)", 1, 48, "8"),
        ("trained+greedy", 0, 6, "1"),
        ("trained+fallback (sampled)", 1, 48, "8"),
        ("expert", None, 48, "8"),
    ]
    assert all(len(set(case)) > 1 for case in replies(runner, run, "trained"))

    again, other_seed = (evaluate(runner, [run.id], {"seed": seed}, samples=8) for seed in (0, 1))
    greedy, cold = evaluate(runner, [run.id]), evaluate(runner, [run.id], samples=8, temperature=0)
    assert (
        replies(runner, again, run.id)
        == replies(runner, run, "trained")
        != replies(runner, other_seed, run.id)
    )
    assert replies(runner, greedy, run.id) == replies(runner, run, "trained+greedy")
    assert replies(runner, cold, run.id) == [8 * case for case in replies(runner, greedy, run.id)]

    mixed = runner.compare([again.id, greedy.id])
    (pair,) = mixed.pairs
    assert (pair.n, runner.compare_cases([again.id, greedy.id], pair.a, pair.b)) == (0, [])
    assert "evaluation.temperature" in mixed.cautions[0]


def test_random_draws_anew_for_each_sample_and_equal_replies_all_count(runner):
    once, run = evaluate(runner, ["random"]), evaluate(runner, ["random"], samples=12)
    cases = replies(runner, run, "random")
    assert [case[:1] for case in cases] == replies(runner, once, "random")
    assert all(1 < len(set(case)) < len(case) == 12 for case in cases)
    (score,) = runner.compare([run.id]).policies
    assert (score.scored, score.cases, list(score.pass_at_k)) == (72, 6, ["1", "2", "4", "8", "12"])
    assert score.pass_at_k["12"] > score.pass_at_k["1"]


def test_a_server_gets_the_temperature_and_seeds_and_its_failures_are_left_out(runner):
    def answer(body):
        return (404, b"gone") if body["seed"] % 4 == 0 else completion("no action")

    seeds = []
    with mock_server(answer) as (url, seen):
        for seed in (0, 0, 1):
            seen.clear()
            run = evaluate(runner, [f"{url}#m"], {"seed": seed}, samples=4, temperature=0.7)
            seeds.append({each.body["seed"] for each in seen})
    assert {each.body["temperature"] for each in seen} == {0.7}
    assert seeds[0] == seeds[1] and len(seeds[0] | seeds[2]) == 48
    result = runner.compare([run.id])
    (score,) = result.policies
    assert (score.temperature, score.unscored) == (0.7, sum(seed % 4 == 0 for seed in seeds[2]))
    assert score.pass_at_k_cases["4"] < 6
    assert "Each pass@k leaves out the cases with fewer than k" in result.cautions[-1]


@pytest.mark.parametrize(("name", "value"), [("samples", 0), ("samples", 257), ("temperature", 1e-9)])
def test_a_bad_setting_is_refused_by_name(runner, name, value):
    with pytest.raises(BadInput, match=f"evaluation.{name}"):
        evaluate(runner, ["random"], **{name: value})
