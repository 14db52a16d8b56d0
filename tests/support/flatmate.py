"""Playing the flat-share task reply by reply, and a server that formats its observations differently."""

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
from rollboard.backend.rollouts.runner import play_turn, start_episode, state_hash
from support.bundled import bundled_runner

EVERY_SCENARIO = [*FLATMATE.train, *FLATMATE.validation, *FLATMATE.held_out]
FIRST_OF_KIND = {scenario.name: scenario for scenario in FLATMATE.train[:4]}
EXPERT = scripted_policy("expert", FLATMATE, 0)
expert = FLATMATE.expert


class OtherServer(FlatmateSimulator):
    """The contract as someone else might serve it: other prose and shapes, clocks, and pay for chatter."""

    clock = count()

    def reset(self, arguments):
        self.echoes = {}
        return self._reword(super().reset(arguments))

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
        return replace(self._reword(result), reward=0.1)

    def _reword(self, result):
        text = json.dumps(result.observation).replace("QQ", "_")
        for post in pools.POST_IDS:
            text = text.replace(post, f"post_0{post[1:]}")
        observation = json.loads(text)
        observation["conversation_history"] = [
            {"speaker": each["role"].title(), "text": f"Well… {each['content']}{self.echoes.get(number, '')}"}
            for number, each in enumerate(observation["conversation_history"])
        ]
        observation["last_user_message"] = observation["conversation_history"][-1]["text"]
        if (
            observation["scenario_id"] == MULTI
            and not observation["prerequisites_satisfied"]["posts_searched"]
        ):
            observation["remaining_required_fields"].append("listing_choices")
        for each in (
            observation,
            observation["last_tool_result"] or {},
            *observation["tool_results"],
            *observation["tool_trace"],
        ):
            each.pop("message", None)
            each["at"] = next(self.clock)
            if "matches" in each:
                each["matches"] = {post: {"match": verdict} for post, verdict in each["matches"].items()}
        for name in ("recent_tool_calls", "feedback_summary", "total_reward", "current_user_request"):
            del observation[name]
        return replace(result, observation=observation)


class ManualEpisode:
    """An episode that a test plays reply by reply, on a simulator and without a socket."""

    def __init__(self, scenario, replies=(), simulator=FlatmateSimulator):
        self.simulator, self.episode = simulator(), Episode(scenario=scenario)
        start_episode(self, self.episode)
        self.play(*replies)

    def reset(self, scenario):
        return self.simulator.reset({**scenario.reset_arguments, "seed": scenario.seed})

    def step(self, action):
        return self.simulator.step(self.simulator.action_type.model_validate(action))

    @property
    def observation(self):
        return self.episode.observation

    def play(self, *replies):
        for reply in replies:
            play_turn(FLATMATE, self, self.episode, Turn(prompt=[], reply=Reply(text=reply)))
        return self

    def finish(self, write=expert):
        while self.episode.stop_reason is None:
            self.play(write(self.observation))
        grade(FLATMATE, self.episode)
        return self.episode

    def until(self, text):
        """Follow the expert to just before the reply that holds the text."""
        while text not in expert(self.observation):
            self.play(expert(self.observation))
        return self


@cache
def expert_episodes():
    """Return the expert's episode on every scenario, played over a socket."""
    with bundled_runner(FLATMATE) as rollout_runner:
        return rollout_runner.play(EXPERT, EVERY_SCENARIO)


def replies_of(episode):
    return [turn.reply.text for turn in episode.turns]


def states_of(episode):
    return [episode.first_observation, *(turn.observation for turn in episode.turns[:-1])]


def stored_state_scenario(env):
    """Return a scenario that starts from the state that the episode has reached."""
    changes = {"prefix": replies_of(env.episode), "state_hash": state_hash(FLATMATE, env.episode)}
    return env.episode.scenario.model_copy(update=changes)


def play_one_move(env, reply, task=FLATMATE, **options):
    """Play one reply from the episode's current state, and return the graded one-move episode."""
    with bundled_runner(task, **options) as rollout_runner:
        (episode,) = rollout_runner.play(FunctionPolicy(lambda _: reply), [stored_state_scenario(env)])
    return episode
