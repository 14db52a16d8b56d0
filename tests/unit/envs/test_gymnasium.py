"""Gymnasium's environments as tasks, against the real package."""

import gymnasium
import pytest
from support.jobs import run_to_end

from rollboard.backend.config import references
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.suites.gymnasium_tasks import plain_text
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import bundled_runner

ACTIONS = {
    "FrozenLake-v1": ["move left", "move down", "move right", "move up"],
    "Blackjack-v1": ["stick", "hit"],
    "CartPole-v1": ["push cart to the left", "push cart to the right"],
    "Taxi-v4": [f"move {each}" for each in ("south", "north", "east", "west")]
    + ["pickup passenger", "drop off passenger"],
}


@pytest.mark.parametrize("name", ACTIONS)
def test_the_same_seed_and_actions_give_gymnasiums_own_rewards(name):
    task = load_suite_task(f"gym:{name}")
    assert list(task.legal_replies({"text": ""}).choices) == ACTIONS[name]
    with bundled_runner(task) as runner:
        episodes = runner.play(scripted_policy("random", task, 0), task.held_out[:3])
    for episode in episodes:
        environment = gymnasium.make(name)
        environment.reset(seed=episode.scenario.seed)
        steps = [environment.step(ACTIONS[name].index(turn.reply.text)) for turn in episode.turns]
        assert [turn.reward for turn in episode.turns] == [step[1] for step in steps]
        assert [step[2] or step[3] for step in steps] == [False] * (len(steps) - 1) + [True]
        assert episode.stop_reason == ("done" if steps[-1][2] else "turn_limit")
        assert (episode.reward, episode.success) == (sum(step[1] for step in steps), None)


def test_a_reply_that_names_no_action_pays_less_than_walking_in_circles():
    task = load_suite_task("gym:CliffWalking-v1")
    with bundled_runner(task) as runner:
        junk, circles = (
            runner.play(FunctionPolicy(lambda _, r=r: r), task.train[:1])[0] for r in ("x", "Move Up")
        )
    assert (junk.outcome, circles.outcome) == ("invalid", "scored")
    assert junk.reward <= circles.reward == -100


def test_a_drawings_colours_become_words_and_its_last_action_goes():
    drawn = "  (Down)\nSF\nF\x1b[41mH\x1b[0m\x1b[34;1mG\x1b[0m\n"
    marks = ["Marked in red background: line 2, character 2", "Marked in blue: line 2, character 3"]
    assert plain_text(drawn).splitlines() == ["SF", "FHG", *marks]


@pytest.mark.parametrize(
    ("name", "message"), [("Pendulum-v1", "discrete"), ("FrozenLake-v0", "Did you mean FrozenLake-v1")]
)
def test_what_cannot_be_played_is_refused(name, message):
    with pytest.raises(BadInput, match=message):
        load_suite_task(f"gym:{name}")


def test_a_missing_suite_names_its_install_command(monkeypatch):
    monkeypatch.setitem(references.SUITES, "gym", "not_installed")
    with pytest.raises(BadInput, match=r'pip install "\.\[gym\]"'):
        load_suite_task("gym:FrozenLake-v1")


def test_a_users_file_of_the_suites_name_comes_first_and_no_module_can_be_named(home):
    assert references.is_suite_task(home, "gym:walk") and not references.is_suite_task(home, "gym:os:Env-v0")
    home.tasks.mkdir(exist_ok=True)
    (home.tasks / "gym.py").touch()
    assert not references.is_suite_task(home, "gym:walk")
    assert references.is_suite_task(home, "gym:FrozenLake-v1")


def test_a_run_trains_on_it_under_the_constraint(runner, tiny_model):
    values = {"task": "gym:Blackjack-v1", "model": str(tiny_model), "steps": 2}
    run = run_to_end(runner, {**values, "evaluation": {"episodes": 4, "validation_episodes": 2}})
    assert {each.outcome for each in runner.episodes(run.id, "held_out")} == {"scored"}
    assert run.provenance["weights_changed"]
    assert run.provenance["versions"]["gymnasium"] == gymnasium.__version__
