"""A URL task's definition: its prompts, rewards, seeds and file."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.url_tasks import PAID, URL, episode_of, spec_with, task_with

from rollboard.backend.config.files import definition_to_yaml, parse_settings, parse_spec, to_yaml
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.runner import next_request
from rollboard.backend.schemas.endpoints import RewardHabits
from rollboard.backend.server.admission.resolve import resolve_spec


def grade_episode(task, episode):
    grade(task, episode)
    return episode


def test_answers_rewards_and_metadata_reach_the_prompt_only_when_picked():
    seen = episode_of(
        {
            "question": "Q",
            "correct_answer": "A",
            "total_reward": 2,
            "metadata": {"k": 1},
            "answer_choices": [1],
        }
    )
    assert task_with().prompt(seen)[1]["content"] == "question: Q\nanswer_choices: [1]"
    assert task_with(fields=["total_reward"]).prompt(seen)[1]["content"] == "total_reward: 2"
    assert task_with().prompt(episode_of({}))[1]["content"] == "Your move."


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (0, ["3 at 4"]),
        (1, ["0 at 1", "reply 3", "3 at 4"]),
        (9, ["0 at 1", "reply 1", "1 at 2", "reply 2", "2 at 3", "reply 3", "3 at 4"]),
    ],
)
def test_history_keeps_the_first_observation(history, expected):
    task = task_with(history=history, template="{{ observation.n }} at {{ turn }}")
    messages = task.prompt(episode_of({"n": 0}, *(({"n": n}, 0) for n in (1, 2, 3))))
    assert [each["content"] for each in messages[1:]] == expected


def test_a_template_that_needs_a_missing_field_leaves_the_episode_unscored():
    episode = episode_of({"a": 1})
    assert next_request(task_with(template="{{ observation.b }}"), episode) is None
    assert (episode.reward, episode.error) == (None, "The prompt's template failed: there is no field 'b'.")


@pytest.mark.parametrize(
    ("rewards", "stop", "profile", "total"),
    [
        ([0.25, None, 2], "done", PAID, 2.25),
        ([None, None], "turn_limit", PAID, 0),  # It pays at the end, and the episode never got there.
        ([None, None], "turn_limit", RewardHabits(), None),
        ([None], "done", PAID, None),
        ([1, None, 1], "done", RewardHabits(pays=True, pays_each_step=True), None),
        ([None, None], "turn_limit", RewardHabits(pays=True, pays_each_step=True), None),
        ([1, None], "done", PAID, None),  # Its last reward is missing, as when a grader gives NaN.
        ([1, None], "done", RewardHabits(pays=True, pays_at_end=False), 1),
    ],
)
def test_by_default_the_reward_is_the_environments_own_and_null_is_not_0(rewards, stop, profile, total):
    episode = grade_episode(
        task_with(profile=profile), episode_of({}, *(({}, each) for each in rewards), stop=stop)
    )
    assert (episode.reward, episode.success) == (total, None)


@pytest.mark.parametrize(("meaning", "total"), [("unpaid", 1), ("failed", None)])
@pytest.mark.parametrize("profile", [PAID, RewardHabits(pays_each_step=True)])
def test_what_a_null_means_can_be_declared(meaning, total, profile):
    episode = episode_of({}, ({}, None), ({}, 1), stop="turn_limit")
    assert grade_episode(task_with(profile=profile, null_rewards=meaning), episode).reward == total


def test_a_field_in_the_prompt_is_part_of_the_case_whatever_its_name():
    one, other = ({"metadata": {"question": each}} for each in "ab")
    assert task_with().fingerprint(one) == task_with().fingerprint(other)
    shown = task_with(fields=["metadata"])
    assert shown.fingerprint(one) != shown.fingerprint(other)


def test_shaping_adds_named_parts_and_clips_their_sum():
    bonuses = [
        {"field": "stats.gold", "when": "rises", "amount": 0.5, "per_unit": True},
        {"field": "bag", "when": "falls", "amount": -1},
        {"field": "room", "amount": 0.25},
    ]
    shaping = {
        "reward_weight": 2,
        "turn_penalty": 0.125,
        "success": "observation.room == 'b'",
        "success_bonus": 3,
    }
    states = [
        {"stats": {"gold": gold}, "bag": [0] * bag, "room": room}
        for gold, bag, room in ((0, 3, "a"), (4, 1, "b"), (1, 2, "b"))
    ]
    episode = grade_episode(
        task_with(bonuses=bonuses, clip_max=5, **shaping),
        episode_of(states[0], (states[1], 1), (states[2], 0.5)),
    )
    assert episode.rewards == {
        **{"environment": 3, "invalid action": 0, "turns": -0.25, "success": 3},
        **{"stats.gold rises": 2, "bag falls": -1, "room changes": 0.25, "clipping": -2},
    }
    assert (episode.reward, episode.success) == (5, True)


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"success": "observation.wno"}, "there is no field 'wno'"),
        ({"bonuses": [{"field": "scroe", "amount": 1}]}, "No observation has the field scroe"),
        ({"bonuses": [{"field": "won", "when": "rises", "amount": 1}]}, "is text"),
    ],
)
def test_a_mistake_in_a_rule_leaves_the_episode_unscored(definition, cause):
    episode = grade_episode(task_with(**definition), episode_of({"won": "no"}, ({"won": "yes"}, 1)))
    assert (episode.reward, episode.success) == (None, None)
    assert cause in episode.error


def test_success_is_drafted_only_from_a_field_that_says_so():
    observation = {"properties": {"done": {"type": "boolean"}, "solved": {"type": "boolean"}}}
    finished = [episode_of({}, ({"solved": False}, 9)) for _ in range(2)]
    assert grade_episode(task_with(observation=observation), finished[0]).success is False
    assert grade_episode(task_with(observation=observation, success=None), finished[1]).success is None


def test_seeds_that_are_left_out_follow_the_others_and_cover_the_episodes():
    values = {"definition": {"scenarios": [{"train_seeds": [5, 9]}, {"name": "b", "reset": {"x": 1}}]}}
    task = resolve_task(resolve_spec({"task": URL, "evaluation": {"episodes": 1000}, **values}))
    assert [(each.name, each.seed) for each in task.train[:5]] == [
        ("default", 5),
        ("b", 0),
        ("default", 9),
        ("b", 1),
        ("b", 2),
    ]
    assert len({each.key for each in (*task.train, *task.validation, *task.held_out)}) == 66 + 32 + 1000


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"scenarios": [{"train_seeds": "0-9", "held_out_seeds": "9-12"}]}, "seed 9 occurs twice"),
        ({"scenarios": [{}, {"name": "copy"}]}, "seed 0 occurs twice"),
        ({"scenarios": [{"train_seeds": "9-0"}]}, "rising ranges"),
        ({"scenarios": [{"train_seeds": "0-999999999999"}]}, "at most 100,000"),
        ({"scenarios": [{"held_out_seeds": "none"}]}, "at least one held-out seed"),
        ({"scenarios": [{"reset": {"seed": 1}}]}, "not among the reset arguments"),
        ({"scenarios": [{"seeds": "1-2"}]}, "Use name, reset, train_seeds"),
        ({"max_turn": 3}, "Did you mean definition.max_turns"),
        ({"clip_min": 1, "clip_max": 0}, "clip_min must be less"),
        ({"reward_weight": 0}, "nothing is paid"),
        ({"success": "status == 1"}, "there is no variable status"),
    ],
)
def test_a_bad_definition_is_named(definition, message):
    with pytest.raises(BadInput, match=message):
        spec_with(**definition)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["2", "1e3", "true", "TRUE", "tRue", "null", "no", "0o7", "1_0", "", "~"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@given(json_values, st.text(min_size=1))
def test_a_task_comes_back_from_its_yaml_with_every_json_type(value, system):
    spec = spec_with(scenarios=[{"reset": {"x": value}}], actions=[{"y": value}], system=system)
    for text in (to_yaml(spec), definition_to_yaml(spec.model_dump())):
        assert (
            resolve_spec(parse_spec(text.encode(), "task.yaml")).model_dump_json() == spec.model_dump_json()
        )


def test_typed_reset_arguments_keep_their_types():
    values = parse_settings(
        ['definition.scenarios=[{name: 7, reset: {a: 2, b: "2", c: True, d: 5e-1, e: no, f: 010}}]']
    )
    (scenario,) = resolve_spec({"task": URL, **values}).definition.scenarios
    assert json.dumps([scenario.name, *scenario.reset.values()]) == '["7", 2, "2", true, 0.5, "no", "010"]'
