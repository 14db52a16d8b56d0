"""Adding a judge's score to any task's rewards."""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import JsonValue

from rollboard.backend.core.episodes import Episode, Message, Scenario
from rollboard.backend.core.policy import PolicyFailure
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.rollouts.judging.judge import Judge
from rollboard.backend.rollouts.judging.questions import Question

REWARD = "judge"
MAX_RANKED = 16  # In one call. A larger group is scored one by one.


def with_judge(task: Task, judge: Judge, shows_reference: bool) -> Task:
    """Return the task with the reward `judge`. `shows_reference` lets the judge see a row's known answer."""
    grader = JudgeGrader(task, judge, shows_reference)
    return replace(task, grade_batch=grader, take_metrics=judge.take_metrics, sends_no_rewards=False)


@dataclass(frozen=True)
class JudgeGrader:
    """A `grade_batch` that runs the task's own, and then the judge."""

    task: Task
    judge: Judge
    shows_reference: bool

    def __call__(self, episodes: Sequence[Episode], step: int) -> None:
        if self.task.grade_batch is not None:
            self.task.grade_batch(episodes, step)
        groups = defaultdict[str, list[Episode]](list)
        for episode in (each for each in episodes if each.error is None):
            if episode.stop_reason == "invalid_action" or not episode.turns:
                episode.rewards[REWARD] = 0.0  # The policy's own fault, and there is nothing to read.
            else:
                groups[episode.scenario.key].append(episode)
        calls = [call for group in groups.values() for call in self._plan_calls(group)]
        rulings = self.judge.ask([self.question([same[0] for same in call]) for call in calls])
        for call, ruling in zip(calls, rulings, strict=True):
            for place, same in enumerate(call):
                for episode in same:
                    if isinstance(ruling, PolicyFailure):
                        episode.mark_unscored("grader_error", ruling.cause)
                    else:
                        episode.rewards[REWARD] = self.judge.settings.weight * ruling[place].score
                        episode.add_note(REWARD, ruling[place].reason)

    def question(self, episodes: Sequence[Episode]) -> Question:
        """Build the question about these tries of one case, in this order."""
        known = episodes[0].scenario.reference if self.shows_reference else {}
        reference = known.get("answer") or known.get("solution")
        return Question(
            self.judge.settings.rubric or "",
            [_to_json(each) for each in self._opening(episodes[0])],
            [self._attempt(each) for each in episodes],
            None if reference is None else str(reference),
        )

    def _plan_calls(self, group: list[Episode]) -> list[list[list[Episode]]]:
        """Return the calls, each a list of attempts, each a list of the episodes that made that attempt.

        Scores that are relative to a group cannot be compared between policies, so evaluation never ranks.
        """
        if self.judge.settings.mode == "score" or self._is_evaluated(group[0].scenario):
            return [[[each]] for each in group]
        distinct = defaultdict[str, list[Episode]](list)
        for episode in group:
            distinct[json.dumps(self._attempt(episode))].append(episode)
        if len(distinct) > MAX_RANKED:
            return [[[each]] for each in group]
        # A judge may favour a place, so the order has nothing to do with the rollouts' own.
        order = sorted(distinct)
        random.Random("".join([group[0].scenario.key, *order])).shuffle(order)
        return [[distinct[each] for each in order]]

    @cached_property
    def _evaluated(self) -> set[str]:
        return {each.key for each in (*self.task.validation, *self.task.held_out)}

    def _is_evaluated(self, scenario: Scenario) -> bool:
        return scenario.key in self._evaluated

    def _opening(self, episode: Episode) -> list[Message]:
        return episode.turns[0].prompt or self._prompt_after(episode, 0)

    def _attempt(self, episode: Episode) -> JsonValue:
        """Return the replies without reasoning, each with what the policy was shown next."""
        said: list[JsonValue] = []
        for number, turn in enumerate(episode.turns, start=1):
            said.append({"assistant": strip_thinking(turn.reply.text)})
            following = episode.turns[number].prompt if number < len(episode.turns) else []
            shown = following or (self._prompt_after(episode, number) if turn.observation else [])
            said += [{"environment": each["content"]} for each in shown[-1:] if each["role"] != "assistant"]
        return strip_thinking(episode.turns[0].reply.text) if len(said) == 1 else said

    def _prompt_after(self, episode: Episode, turns: int) -> list[Message]:
        try:
            return self.task.prompt(episode.model_copy(update={"turns": episode.turns[:turns]}))
        except (KeyError, Ungradable):  # A last observation need not have the fields of a prompt.
            return []


def _to_json(message: Message) -> JsonValue:
    return {message["role"]: message["content"]}
