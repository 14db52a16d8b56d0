"""TextArena and Reasoning Gym as tasks. compat/test_suites.py runs these where the two are installed."""

import pytest
import reasoning_gym
import textarena

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.envs.suites.reasoning_gym_tasks import QUESTIONS
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import bundled_runner


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("GuessTheNumber-v0", ["[3]", "no move", *(f"[{n}]" for n in range(4, 12))]),
        ("2048-v0-ultra-easy", ["[left]", "[down]", "[right]", "[up]"]),  # It draws a tile at each turn.
    ],
)
def test_games_played_at_once_go_as_each_does_alone(name, moves):
    task = load_suite_task(f"textarena:{name}")
    with bundled_runner(task) as runner:
        episodes = runner.play(FunctionPolicy(lambda each: moves[each.turn % len(moves)]), task.held_out[:6])
    assert len({str(each.turns[-1].prompt) for each in episodes}) > 1
    for episode in episodes:
        game = textarena.make(name)
        game.reset(num_players=1, seed=episode.scenario.seed)
        for turn in episode.turns:
            assert turn.prompt == [{"role": "user", "content": game.get_observation()[1].strip()}]
            done, _ = game.step(turn.reply.text)
        assert done and episode.reward == game.close()[0][0]


def test_questions_get_reasoning_gyms_own_scores():
    task = load_suite_task("reasoning-gym:leg_counting")
    dataset = reasoning_gym.create_dataset("leg_counting", size=QUESTIONS, seed=0)
    with bundled_runner(task) as runner:
        right = runner.play(scripted_policy("expert", task, 0), task.held_out[:20])
        guesses = runner.play(FunctionPolicy(lambda _: "<answer>1 2 10 24 16</answer>"), task.held_out)
        (untagged,) = runner.play(FunctionPolicy(lambda _: "12"), task.held_out[:1])
    assert {(each.reward, each.success) for each in right} == {(1, True)}
    entries = [dataset[each.scenario.reference["index"]] for each in guesses]
    assert [each.turns[0].prompt[-1]["content"] for each in guesses] == [each["question"] for each in entries]
    assert [each.reward for each in guesses] == [dataset.score_answer("1 2 10 24 16", e) for e in entries]
    assert any(each.reward for each in guesses) and not any(each.success for each in guesses)
    assert untagged.reward == 0


def test_a_dataset_that_evaluates_only_its_own_questions_is_played():
    assert load_suite_task("reasoning-gym:basic_arithmetic").held_out


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("textarena:TicTacToe-v0", "several players"),
        ("textarena:GuessTheNumber-v0-raw", "no such name"),
        ("textarena:TwentyQuestions-v0", "hosted model"),
        ("reasoning-gym:countdown", "evaluates text as Python"),
        ("reasoning-gym:n_queens", "evaluates text as Python"),
        ("reasoning-gym:simple_integration", "evaluates text as Python"),
        ("reasoning-gym:composite", "Name one dataset"),
    ],
)
def test_what_cannot_be_played_is_refused(task, message):
    with pytest.raises(BadInput, match=message):
        load_suite_task(task)
