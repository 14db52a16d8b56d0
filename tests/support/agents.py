"""Small agent tasks, HTTP helpers for agents, and a policy that records its requests."""

import ssl

import httpx
import openai

from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.core.episodes import Reply, Scenario
from rollboard.backend.envs.data.questions import build_question_task, last_reply
from rollboard.backend.envs.task import AgentResult
from rollboard.backend.rollouts.agents.runner import open_agent_runner

HI = [{"role": "user", "content": "hi"}]
REWARDED = AgentResult([1.0])
_HTTP = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "timeout": 60}


class RecordingPolicy:
    """A policy that keeps every batch that it is asked. A prompt costs 10 tokens and a reply 2."""

    gains_from_batches = True

    def __init__(self, write=lambda request: f"re: {request.messages[-1]['content']}"):
        self.write, self.batches = write, []

    @property
    def requests(self):
        return [request for batch in self.batches for request in batch]

    def reply(self, requests):
        self.batches.append(list(requests))
        written = [self.write(request) for request in requests]
        ids = {"prompt_ids": [1] * 10, "token_ids": [2, 3]}
        return [Reply(text=each, **ids) if isinstance(each, str) else each for each in written]


def cases(count):
    return [
        Scenario(name="sum", seed=n, reset_arguments={"prompt": f"q{n}"}, reference={"solution": f"a{n}"})
        for n in range(count)
    ]


def agent_task(agent, **fields):
    splits = {"train": cases(8), "validation": [], "held_out": []}
    shared = {
        "name": "sums",
        "description": "",
        "presets": {},
        "rewards": {},
        "success": None,
        "max_turns": 8,
    }
    return build_question_task(splits, agent=agent, **{**shared, **fields})


def is_right(episode):
    return last_reply(episode) == episode.scenario.reference["solution"]


GRADED = {"rewards": {"right": is_right}, "success": is_right}


def play(agent, policy=None, scenarios=None, task=None, **settings):
    """Play `agent` on a small task. `task` overrides the task's fields, and `settings` the rollouts'."""
    with open_agent_runner(agent_task(agent, **task or {}), RolloutSettings(**settings)) as rollout_runner:
        return rollout_runner.play(policy or RecordingPolicy(), scenarios or cases(1))


def send(method, url, **options):
    return httpx.request(method, url, **{**_HTTP, **options})


def ask(url, text="hi", timeout=60, **fields):
    """Send one chat completion request, and return the raw response."""
    body = {"messages": [{"role": "user", "content": text}], **fields}
    return send("POST", f"{url}/chat/completions", json=body, timeout=timeout)


def run_as_agent(work, policy=None, **options):
    """Run `work(url)` as an episode's agent, and return its result and the episode."""
    seen = []
    (episode,) = play(lambda url, _: seen.append(work(url)) or REWARDED, policy, **options)
    assert seen, episode.error
    return seen[0], episode


def client(url, **options):
    return openai.OpenAI(base_url=url, api_key="anything", **options)
