"""Environments of verifiers as tasks. compat/test_suites.py runs these where it is installed."""

import asyncio
import signal
import textwrap
from contextlib import nullcontext

import pytest
import verifiers
from openai import AsyncOpenAI

from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.rollouts.agents.runner import open_agent_runner
from rollboard.backend.rollouts.runner import bundled_runner
from support.chat_stub import serve_chat

COMMON = """
    import verifiers as vf
    from datasets import Dataset

    rows = Dataset.from_list([{"question": f"Say {n}", "answer": str(n)} for n in range(20)])

    def right(completion, answer):
        if completion[-1]["content"] == "crash":
            raise KeyError("oops")
        return completion[-1]["content"] == answer

    async def long(completion, **_):
        return sum(len(each["content"]) for each in completion)

    def rubric():
        return vf.Rubric(funcs=[right, long], weights=[1, 0.01])
"""
SINGLE = """
    def load_environment():
        return vf.SingleTurnEnv(dataset=rows, system_prompt="Be brief.", rubric=rubric())
"""
TWICE = """
    class Twice(vf.MultiTurnEnv):
        async def env_response(self, messages, state, **_):
            return [{"role": "user", "content": "Once more."}]

    def load_environment():
        return Twice(dataset=rows, max_turns=2, rubric=rubric())
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, source, requires="verifiers>=0.1.9"):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(COMMON + source))
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\nRequires-Dist: {requires}\n"
        )
        monkeypatch.syspath_prepend(tmp_path)

    return write


def its_own_reward(name, episode, reply):
    async def play(url):
        environment = verifiers.load_environment(name)
        row = next(each for each in environment.dataset if each["prompt"] == episode.turns[0].prompt)
        state = await environment.rollout(row, AsyncOpenAI(base_url=url, api_key="unused"), "stub", {})
        await environment.rubric.score_rollout(state, score_sem=nullcontext())
        return state["reward"]

    fields = {"id": "1", "object": "chat.completion", "created": 0, "model": "stub"}
    with serve_chat(lambda _: reply, fields) as server:
        return asyncio.run(play(server.url.partition("#")[0]))


@pytest.mark.parametrize(("name", "source", "turns"), [("say_once", SINGLE, 1), ("say_twice", TWICE, 2)])
def test_rewards_are_the_environments_own_and_a_crash_is_none(install, name, source, turns):
    install(name, source)
    handler = signal.getsignal(signal.SIGTERM)
    task = load_suite_task(f"verifiers:owner/{name.replace('_', '-')}")
    assert signal.getsignal(signal.SIGTERM) is handler
    opened = bundled_runner(task) if turns == 1 else open_agent_runner(task, RolloutSettings(mode="agent"))
    with opened as runner:
        episodes = runner.play(FunctionPolicy(lambda _: "7"), [*task.train, *task.validation, *task.held_out])
        (crashed,) = runner.play(FunctionPolicy(lambda _: "crash"), task.train[:1])
    assert {len(each.turns) for each in episodes} == {turns}
    worst, *_, best = sorted(episodes, key=lambda each: each.reward)
    assert best.reward == pytest.approx(worst.reward + 1)
    assert [each.reward for each in (worst, best)] == [
        its_own_reward(name, each, "7") for each in (worst, best)
    ]
    assert (crashed.outcome, "oops" in crashed.error) == ("unscored", True)


def test_only_an_environments_package_is_imported(install):
    install("unrelated", "\n    raise SystemExit('imported')", requires="numpy")
    for name, cause in {"unrelated": "does not depend on verifiers", "this": "is installed"}.items():
        with pytest.raises(BadInput, match=cause):
            load_suite_task(f"verifiers:{name}")
