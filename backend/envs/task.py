"""The `Task` type, and the types of the functions that a task is made of."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rollboard.backend.config.rollouts import Mode
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.core.policy import Policy
from rollboard.backend.core.reasoning import split_reasoning
from rollboard.backend.envs.environment import HungUp, InvalidAction, Refusal
from rollboard.backend.envs.openenv.server import Simulator
from rollboard.backend.schemas.agent_file import PlainTask
from rollboard.backend.schemas.tasks import DatasetUse

Splits = Mapping[Split, Sequence[Scenario]]
# Reward functions by name. Each part is recorded under its name.
Rewards = Mapping[str, Callable[[Episode], float]]
# Writes a reply from an observation, with no model.
RandomReply = Callable[[JsonObject, random.Random], str]
# How likely it is that a server's refusal is the policy's fault. "none" and "certain" are final. With
# "strong", the refusal must recur while the server still works. With "weak", it must recur while another
# action is accepted in the same state.
Suspicion = Literal["none", "weak", "strong", "certain"]
NONSENSE = "zxq vbnk qwpf jjhg " * 4  # The text of junk replies.


class Ungradable(Exception):
    """A prompt or a reward cannot be computed.

    The episode is left unscored, and the user is shown the message as the cause.
    """


@dataclass(frozen=True)
class AgentResult:
    """What an agent returns for its episode.

    `rewards` holds one reward for each call to the policy, or just one: the last reward belongs to the last
    call. If it is empty, the task's own rewards grade the episode.
    """

    rewards: Sequence[float] = ()
    success: bool | None = None


# Plays one episode, given the policy's OpenAI-compatible base URL and a scenario, on a thread of its own.
Agent = Callable[[str, Scenario], AgentResult]


@dataclass(frozen=True, kw_only=True)
class Task:
    """An environment, its scenarios and the plain functions that connect a policy to it.

    An episode starts by resetting the environment with a scenario. On each turn, `prompt` turns the episode
    so far into messages, the policy replies, `parse` turns the reply into an action, and the environment
    steps. At the end, `rewards`, `success` and `columns` grade the episode. A task keeps no state of its own.
    To add one, copy `tasks/bank` and list it in `registry.TASKS`.

    The environment:

    - `name`, `description`: what the user picks the task by, and reads about it.
    - `simulator`: makes the task's own environment, once for each session. None if there is only a server.
    - `simulator_replays`: whether the simulator repeats its observations, given the same scenario and
      actions.
    - `takes_endpoint`: whether a run may play on a user's server instead of the simulator.

    The scenarios:

    - `train`: what the policy trains on.
    - `validation`: picks the best checkpoint.
    - `held_out`: only ever reported. Evaluations may take just the first few, so interleave the kinds.
    - `identity`: a key that is equal for two scenarios that are the same case, whatever their names and
      seeds. It detects overlap between splits.
    - `max_turns`: the episode stops after this many accepted actions.

    One turn:

    - `state_fields`: read from the server's state after a reset, into `observation["state"]`.
    - `prompt`: the messages for the next turn. A KeyError, for a field that the observation lacks, or
      Ungradable leaves the episode unscored.
    - `state_prompt`: replaces `prompt` if `rollouts.prompt` is `state`. It may restate what the environment
      has shown, never what to do next.
    - `legal_replies`: the constraint for an observation. With `rollouts.constrained` it becomes
      `constraint`, which is what a run applies. It raises Ungradable if there is none to be had.
    - `parse`: the action in a reply whose reasoning is removed. It raises InvalidAction if there is none.
    - `suspicion`: how likely a refusal is the policy's fault, given the failure, the refused action and the
      observation before it. See `Suspicion`.
    - `stable_part`: the part of an observation that a replay must repeat, without clocks or random ids.
    - `is_complete`: whether sampling may stop at this text, which holds no reasoning either.

    Grading:

    - `rewards`: named functions of the finished episode, which are summed. They see invalid episodes too. One
      that raises leaves the episode unscored.
    - `step_reward_weight`: the factor with which `rewards` includes what the environment paid for each turn.
      That much is credited to the turn, and all the rest to the last one.
    - `move_rewards`: if given, replaces `rewards` for an episode that is one move from a stored state.
    - `grade_batch`: for rewards that need a whole batch and the training step. It runs first, and adds
      rewards to each episode or leaves it unscored.
    - `take_metrics`: what the graders have counted since it was last called.
    - `sends_no_rewards`: the server is known to send none, so an evaluation that scores nothing has not
      failed.
    - `success`: whether the episode solved its case, apart from any reward. It returns None, or is None,
      where that cannot be told.
    - `columns`: more numbers to report for each episode. They are not rewards.

    Policies without a model:

    - `random_reply`: a random legal reply, for the `random` policy and warm start. None if the task has none.
    - `junk_reply`, `empty_reply`: mindless replies, with which the preflight tests the rewards.
    - `expert`: solves the task, for the `expert` policy and warm start. It is a Policy, or a function from
      the observation alone to a reply.
    - `expert_needs_own_environment`: the expert cannot play another server's cases, so its warm start is
      played on the simulator.

    Runs:

    - `agent`: a program that runs the episode's loop itself, for the mode `agent`.
    - `modes`: the values of `rollouts.mode` that the task allows.
    - `presets`: default settings, by preset name (`cpu` and `gpu`).
    - `dataset`: whether a run may, must or must not set `dataset.source`.
    - `plain`: its prompt and constraint as data, for an export, where a user's code is not needed for them.
    - `configure`: returns the task for one run, given its spec and its dataset's splits (None without a
      dataset). Only jobs call it.
    """

    name: str
    description: str
    simulator: Callable[[], Simulator] | None = None
    simulator_replays: bool = True
    takes_endpoint: bool = True

    train: Sequence[Scenario]
    validation: Sequence[Scenario]
    held_out: Sequence[Scenario]
    identity: Callable[[Scenario], str] = lambda scenario: scenario.key
    max_turns: int

    state_fields: Sequence[str] = ()
    prompt: Callable[[Episode], list[Message]]
    state_prompt: Callable[[Episode], list[Message]] | None = None
    legal_replies: Callable[[JsonObject], Constraint] | None = None
    constraint: Callable[[JsonObject], Constraint] | None = None
    parse: Callable[[str], JsonObject]
    suspicion: Callable[[Refusal | HungUp, JsonObject, JsonObject], Suspicion]
    stable_part: Callable[[JsonObject], JsonObject] = dict
    is_complete: Callable[[str], bool]

    rewards: Rewards
    step_reward_weight: float = 0.0
    move_rewards: Rewards | None = None
    grade_batch: Callable[[Sequence[Episode], int], None] | None = None
    take_metrics: Callable[[], dict[str, float]] = dict
    sends_no_rewards: bool = False
    success: Callable[[Episode], bool | None] | None
    columns: Callable[[Episode], Mapping[str, float]] = lambda _: {}

    random_reply: RandomReply | None
    junk_reply: RandomReply = lambda *_: NONSENSE
    empty_reply: RandomReply = lambda *_: ""
    expert: Callable[[JsonObject], str] | Policy | None = None
    expert_needs_own_environment: bool = False
    agent: Agent | None = None
    modes: Sequence[Mode] = ("episodes", "states")

    presets: Mapping[str, Mapping[str, Any]]
    dataset: DatasetUse = "none"
    plain: PlainTask | None = None
    configure: Callable[[RunSpec, Splits | None], "Task"] | None = None

    @property
    def first_scenarios(self) -> Sequence[Scenario]:
        """The scenarios to test a server with: held-out ones only where there are no training ones."""
        return self.train or self.held_out

    def read_action(self, reply: str) -> JsonObject:
        """Return the action after a reply's reasoning, or raise InvalidAction."""
        reasoning, answer = split_reasoning(reply)
        if reasoning and not answer.strip():
            raise InvalidAction("The reply holds only reasoning, with no answer after </think>.")
        return self.parse(answer)

    def fingerprint(self, observation: JsonObject) -> str:
        """Return text that is equal for two observations if their stable parts are."""
        return json.dumps(self.stable_part(observation), sort_keys=True)
