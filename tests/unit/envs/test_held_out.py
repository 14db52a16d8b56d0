"""The harder bundled tasks hold out enough distinct cases to show a gain of 10 points."""

import re
from itertools import combinations

import pytest
from support.jobs import run_to_end

from rollboard.backend.envs.registry import TASKS, count_overlap
from rollboard.backend.envs.tasks.bank.callers import answer_key
from rollboard.backend.envs.tasks.bank_calls.held_out_requests import EXTRA_REQUESTS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bank-calls", "audit", "flatmate", "maze", "math"])
def test_the_preset_plays_160_cases_that_the_statistics_tell_apart(runner, name):
    run = run_to_end(runner, {"kind": "eval", "task": name, "evaluation": {"policies": ["expert"]}})
    (expert,) = runner.compare([run.id]).policies
    assert expert.cases >= 160
    assert (expert.success_rate, expert.unscored, count_overlap(TASKS[name])) == (1, 0, 0)


def test_no_extra_request_is_a_near_copy_of_another_request():
    extra = {each for own in EXTRA_REQUESTS.values() for each in own}
    words = {each: set(re.findall(r"[\w']+", each.lower())) for each in (*answer_key(), *extra)}
    assert len(words) == len(answer_key()) + 3 * 26
    for a, b in combinations(words, 2):
        if extra & {a, b}:
            assert len(words[a] & words[b]) <= len(words[a] | words[b]) / 2, (a, b)
