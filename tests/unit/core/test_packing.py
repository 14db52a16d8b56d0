"""Packed episodes come back exactly, and grow in step with their turns."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support.long_episodes import PROMPTS, long_episode

from rollboard.backend.core.packing import pack, unpack
from rollboard.backend.core.patches import apply_patch, make_patch
from rollboard.backend.schemas.events import PlayedEpisode

_PIECES = st.sampled_from(["a" * 150, "ab" * 90, "\U0001f600 é\n" * 40, "b", "\ud800", "patch"])
_TEXTS = st.lists(_PIECES, max_size=6).map("".join)
_VALUES = st.recursive(
    _TEXTS | st.sampled_from([None, 0, 0.0, -0.0, False, 1, 1.0, True]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["add", "item", "x"]), inner),
    max_leaves=8,
)


@given(st.lists(_VALUES, min_size=1, max_size=4), st.lists(st.lists(st.integers(0, 3)), max_size=10))
def test_any_observations_come_back_exactly(values, picks):
    seen = [{"items": [values[each % len(values)] for each in pick]} for pick in picks]
    episode = {"turns": [{"observation": each} for each in [*seen, *values]]}
    assert repr(unpack(json.loads(json.dumps(pack(episode))))) == repr(episode)


def test_values_that_are_only_equal_are_told_apart():
    old = [{"a": 1, "b": 0.0}, "x" * 500, {"a": 1, "b": 2}]
    new = [{"a": True, "b": -0.0}, "x" * 500, {"b": 2, "a": 1}]
    assert repr(apply_patch(old, make_patch(old, new))) == repr(new)


@pytest.mark.parametrize(
    "shape",
    [*({"prompt": each} for each in PROMPTS), {"observation": "list so far"}, {"observation": "text so far"}],
    ids=lambda shape: next(iter(shape.values())),
)
def test_ten_times_the_turns_take_at_most_twelve_times_the_bytes(shape):
    short, long = (PlayedEpisode(episode=long_episode(turns, 500, **shape)) for turns in (20, 200))
    line = long.model_dump_json()
    assert len(line) <= 12 * len(short.model_dump_json())
    assert PlayedEpisode.model_validate_json(line) == long


def test_an_episode_of_one_turn_is_written_as_before():
    """Imports are recognised by a hash of this text."""
    episode = long_episode(1).model_copy(update={"rewards": {"small": 1e-7, "large": 1e22}})
    expected = f'{{"episode":{episode.model_dump_json()},"group":null,"advantage":null}}'
    assert PlayedEpisode(episode=episode).model_dump_json() == expected


@pytest.mark.parametrize(
    "patch",
    [
        [2, []],
        [0, []],
        "text",
        [1, [[0, 9]]],
        [1, [[0, 2], [0, 2]]],
        [1, ["text"]],
        [1, [{"item": 5}]],
        [1, 7],
    ],
)
def test_a_damaged_patch_is_refused(patch):
    episode = long_episode(1).model_dump(mode="json")
    episode["turns"].append({"reply": {"text": ""}, "prompt_patch": patch})
    with pytest.raises(ValidationError, match="patch"):
        PlayedEpisode(episode=episode)
