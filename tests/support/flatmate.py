"""Playing the flat-share task by hand, and a server that words it otherwise."""

import json
from dataclasses import replace
from functools import cache
from itertools import count

from rollboard.backend.core.episodes import Episode, Reply, Turn
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.tasks.flatmate import pools
from rollboard.backend.envs.tasks.flatmate.contract import MULTI
from rollboard.backend.envs.tasks.flatmate.simulator import FlatmateSimulator
from rollboard.backend.envs.tasks.flatmate.task import FLATMATE
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import play_turn, start, state_hash
from support.bundled import bundled_runner

EVERY_SCENARIO = [*FLATMATE.train, *FLATMATE.validation, *FLATMATE.held_out]
FIRST = {scenario.name: scenario for scenario in FLATMATE.train[:4]}
EXPERT = scripted_policy("expert", FLATMATE, 0)
expert = FLATMATE.expert


class OtherServer(FlatmateSimulator):
    """The contract as someone else might serve it: other prose and shapes, clocks, and pay for chatter."""

    clock = count()

    def reset(self, arguments):
        self.echoes = {}
        return self._reworded(super().reset(arguments))

    def step(self, action):
        message = action.assistant_message
        if message:  # It knows no underscores, and its ids are longer.
            spoken = message.replace("post_0", "p").replace("_", "QQ")
            action = action.model_copy(update={"assistant_message": spoken})
        else:
            arguments = json.loads(json.dumps(action.tool_arguments).replace("post_0", "p"))
            action = action.model_copy(update={"tool_arguments": arguments})
        result = super().step(action)
        if message and "confirm" in message:  # Even a refusal repeats the slot.
            self.echoes[len(result.observation["conversation_history"]) - 1] = f" You said: {message}"
        return replace(self._reworded(result), reward=0.1)

    def _reworded(self, result):
        text = json.dumps(result.observation).replace("QQ", "_")
        for post in pools.POST_IDS:
            text = text.replace(post, f"post_0{post[1:]}")
        seen = json.loads(text)
        seen["conversation_history"] = [
            {"speaker": each["role"].title(), "text": f"Well… {each['content']}{self.echoes.get(number, '')}"}
            for number, each in enumerate(seen["conversation_history"])
        ]
        seen["last_user_message"] = seen["conversation_history"][-1]["text"]
        if seen["scenario_id"] == MULTI and not seen["prerequisites_satisfied"]["posts_searched"]:
            seen["remaining_required_fields"].append("listing_choices")
        for each in (seen, seen["last_tool_result"] or {}, *seen["tool_results"], *seen["tool_trace"]):
            each.pop("message", None)
            each["at"] = next(self.clock)
            if "matches" in each:
                each["matches"] = {post: {"match": verdict} for post, verdict in each["matches"].items()}
        for name in ("recent_tool_calls", "feedback_summary", "total_reward", "current_user_request"):
            del seen[name]
        return replace(result, observation=seen)


class RetryingEnv:
    """An episode played by hand, without a socket."""

    def __init__(self, scenario, replies=(), simulator=FlatmateSimulator):
        self.simulator, self.episode = simulator(), Episode(scenario=scenario)
        start(self, self.episode)
        self.play(*replies)

    def reset(self, scenario):
        return self.simulator.reset({**scenario.reset_arguments, "seed": scenario.seed})

    def step(self, action):
        return self.simulator.step(self.simulator.action_type.model_validate(action))

    @property
    def seen(self):
        return self.episode.observation

    def play(self, *replies):
        for reply in replies:
            play_turn(FLATMATE, self, self.episode, Turn(prompt=[], reply=Reply(text=reply)))
        return self

    def finish(self, write=expert):
        while self.episode.stop_reason is None:
            self.play(write(self.seen))
        grade(FLATMATE, self.episode)
        return self.episode

    def until(self, text):
        """Follow the expert to just before the reply that holds the text."""
        while text not in expert(self.seen):
            self.play(expert(self.seen))
        return self


@cache
def solved():
    with bundled_runner(FLATMATE) as rollout_runner:
        return rollout_runner.play(EXPERT, EVERY_SCENARIO)


def replies_of(episode):
    return [turn.reply.text for turn in episode.turns]


def states_of(episode):
    return [episode.first_observation, *(turn.observation for turn in episode.turns[:-1])]


def stored(game):
    changes = {"prefix": replies_of(game.episode), "state_hash": state_hash(FLATMATE, game.episode)}
    return game.episode.scenario.model_copy(update=changes)


def move_rewards(game, reply, task=FLATMATE, **options):
    with bundled_runner(task, **options) as rollout_runner:
        (episode,) = rollout_runner.play(FunctionPolicy(lambda _: reply), [stored(game)])
    return episode
