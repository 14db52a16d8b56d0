"""Getting a task's prompts for a script, and grading the replies that the script sampled for them.

Both play real episodes, so any task is asked and graded as in every other run. The policy only notes the
prompt, or repeats what the script has sampled.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from rollboard.backend.core.episodes import Episode, Message, Reply, Scenario
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.rollouts.runner import EnvRolloutRunner, RolloutRunner, rollout_indices

ANOTHER_PROMPT = (
    "The same case gave another prompt when it was reset again. This engine samples before the episode is "
    "played, so it needs an environment that repeats itself, given a seed. Use the engine trl."
)
_BATCH = 64


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    prompt: list[Message]


class SampledReply(BaseModel):
    token_ids: list[int]
    text: str = ""
    prompt: list[Message] | None = None


class Rollout(BaseModel):
    replies: list[SampledReply]
    error: str | None = None


class SampledGroup(BaseModel):
    case: int
    rollouts: list[Rollout]


ReadReply = Callable[[list[Message], list[int]], Reply]  # From its prompt and its tokens.


@dataclass(frozen=True)
class _Answering:
    answer: Callable[[Request], Reply | PolicyFailure]
    gains_from_batches = False

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self.answer(request) for request in requests]


def _request_seed(scenario: Scenario, repeat: int, turn: int) -> int:
    """Return the seed of a rollout's request, which is all that tells whose it is."""
    return derive_seed(repeat, scenario.key, len(scenario.prefix) + turn)


def collect_cases(runner: RolloutRunner, scenarios: Sequence[Scenario]) -> Iterator[Case]:
    """Yield each scenario with its first prompt, passing over those that give none.

    Raises RollboardError if none of a batch does, or if most prompts do not repeat.
    """
    for start in range(0, len(scenarios), _BATCH):
        cases = _ask_for_prompts(runner, batch := scenarios[start : start + _BATCH])
        if start == 0 and sum(each in cases for each in _ask_for_prompts(runner, batch)) < len(cases) / 2:
            raise RollboardError(ANOTHER_PROMPT)
        yield from cases


def _ask_for_prompts(runner: RolloutRunner, scenarios: Sequence[Scenario]) -> list[Case]:
    if not isinstance(runner, EnvRolloutRunner):  # An agent is given its question, and resets nothing.
        episodes = [Episode(scenario=each, first_observation=each.reset_arguments) for each in scenarios]
        return [Case(each.scenario, runner.task.prompt(each)) for each in episodes]
    prompts: dict[int, list[Message]] = {}

    def note(request: Request) -> PolicyFailure:
        prompts[request.seed] = request.messages
        return PolicyFailure("Only the prompt was wanted.")

    episodes = runner.play(_Answering(note), scenarios)
    runner.watch.require_server()
    if not prompts:
        raise RollboardError(f"None of {len(episodes)} cases gave a prompt. {episodes[0].error}")
    return [Case(each, prompt) for each in scenarios if (prompt := prompts.get(_request_seed(each, 0, 0)))]


def grade_groups(
    runner: RolloutRunner, cases: Sequence[Case], groups: Sequence[SampledGroup], read: ReadReply
) -> list[list[Episode]]:
    """Play each rollout's replies on its case, and return the graded episodes of each group."""
    entries = [(cases[group.case], rollout) for group in groups for rollout in group.rollouts]
    scenarios = [case.scenario for case, _ in entries]
    by_seed = {
        _request_seed(case.scenario, repeat, turn): (case, rollout, turn)
        for (case, rollout), repeat in zip(entries, rollout_indices(scenarios), strict=True)
        for turn in range(len(rollout.replies) + 1)
    }

    def answer(request: Request) -> Reply | PolicyFailure:
        case, rollout, turn = by_seed[request.seed]
        if rollout.error is not None:
            return PolicyFailure(valid_utf8(f"Sampling failed. {rollout.error}"))
        if turn == 0 and request.messages != case.prompt:
            return PolicyFailure(ANOTHER_PROMPT)
        if turn == len(rollout.replies):
            return OutOfTokens("There was no room for another reply.")
        sampled = rollout.replies[turn]
        reply = read(request.messages, sampled.token_ids)
        if turn + 1 < len(rollout.replies):  # The model went on from all of it.
            reply = reply.model_copy(update={"text": sampled.text, "token_ids": sampled.token_ids})
        return reply

    episodes = runner.play(_Answering(answer), scenarios)
    for episode, (_, rollout) in zip(episodes, entries, strict=True):
        for played, sampled in zip(episode.own_turns, rollout.replies, strict=False):
            played.prompt = sampled.prompt or played.prompt
    remaining = iter(episodes)
    return [[next(remaining) for _ in group.rollouts] for group in groups]
