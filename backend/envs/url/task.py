"""Assembling a URL task from a server's description and a task definition."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rollboard.backend.config.definition import TaskDefinition, compared_fields, prompt_fields
from rollboard.backend.config.templates import InvalidTemplate, compile_template, render
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.core.policy import Policy
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.parsing import has_json_object
from rollboard.backend.envs.presets import CPU_MODEL, FORMAT_WARM_START, GPU_PRESET
from rollboard.backend.envs.task import NONSENSE, Rewards, Suspicion, Task, Ungradable
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.constraints import LegalReplies
from rollboard.backend.envs.url.random_actions import ReplyGenerator
from rollboard.backend.envs.url.rewards import build_rewards, is_success
from rollboard.backend.schemas.endpoints import Description, RewardHabits

URL_PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "model": CPU_MODEL,
        "steps": 20,
        "grpo": {"prompts_per_step": 2, "group_size": 8, "learning_rate": 1e-4, "beta": 0.05},
        "sampling": {"max_reply_tokens": 48},
        "warm_start": FORMAT_WARM_START,
    },
    "gpu": GPU_PRESET,
}


@dataclass(frozen=True)
class LoadedFunctions:
    """A definition's functions, ready to call. Only a child process loads them, by `url_functions`."""

    prompt: Callable[[Episode], list[Message]] | None = None
    parse: Callable[[str], JsonObject] | None = None
    rewards: Rewards = field(default_factory=dict)
    success: Callable[[Episode], bool] | None = None
    expert: Policy | None = None


def url_task(
    definition: TaskDefinition,
    description: Description,
    profile: RewardHabits,
    is_constrained: bool = False,
    functions: LoadedFunctions | None = None,
) -> Task:
    """Build the task for the server at `description.url`. Call `drafting.draft_definition` first."""
    own = functions or LoadedFunctions()
    success = own.success or (partial(is_success, definition.success) if definition.success else None)
    space = ActionSpace(description)
    legal, visible = LegalReplies(space, definition.actions), partial(_visible_part, definition)
    generator = ReplyGenerator(space, definition.actions, visible, legal if is_constrained else None)
    task = Task(
        name=description.url,
        description=f"The environment at {description.url}.",
        train=_scenarios(definition, "train"),
        validation=_scenarios(definition, "validation"),
        held_out=_scenarios(definition, "held_out"),
        max_turns=definition.max_turns,
        prompt=own.prompt or partial(_prompt, definition),
        legal_replies=legal.constraint,
        parse=space.parse,
        suspicion=partial(_suspicion, definition, space),
        stable_part=partial(_stable_part, definition),
        is_complete=has_json_object,
        rewards=build_rewards(definition, profile, success, own.rewards),
        step_reward_weight=definition.reward_weight,
        sends_no_rewards=bool(definition.reward_weight) and not profile.pays,
        success=success,
        expert=own.expert,
        random_reply=generator.random_reply,
        junk_reply=generator.junk_reply,
        empty_reply=generator.empty_reply,
        presets=URL_PRESETS,
    )
    if (parse := own.parse) is None:
        return task
    # Replies are then in the user's own format, of which the schema says nothing.
    return replace(
        task,
        parse=lambda reply: space.to_wire(parse(reply)),
        is_complete=lambda _: False,
        legal_replies=None,
        random_reply=None,
        junk_reply=lambda *_: NONSENSE,
        empty_reply=lambda *_: "",
    )


def _suspicion(
    definition: TaskDefinition,
    space: ActionSpace,
    failure: Refusal | HungUp,
    action: JsonObject,
    observation: JsonObject,
) -> Suspicion:
    code = failure.code if isinstance(failure, Refusal) else "closed"
    if space.breaks_schema(action):
        return "certain" if code == "VALIDATION_ERROR" else "strong"
    if isinstance(failure, Refusal) and failure.cites_schema and "action" in space.description.schemas:
        return "none"  # The action fits its schema, so some other model of the server's does not.
    if failure.names_action or (definition.raised_errors == "invalid" and code != "VALIDATION_ERROR"):
        return "strong"
    return "weak" if code in ("closed", "SESSION_ERROR") or space.is_unlisted(action, observation) else "none"


def _stable_part(definition: TaskDefinition, observation: JsonObject) -> JsonObject:
    return {name: observation[name] for name in compared_fields(definition, observation)}


def _visible_part(definition: TaskDefinition, observation: JsonObject) -> JsonObject:
    """Return the fields of an observation that the prompt shows.

    A tool's result comes several times over, in a wrapper. Its text is all that a model needs.
    """
    visible = {name: observation[name] for name in prompt_fields(definition, observation)}
    match visible.get("result"):
        case {"content": [_, *_] as parts} if "tool_name" in observation:
            texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
            if all(isinstance(text, str) for text in texts):
                visible["result"] = "\n".join(map(str, texts))
    return visible


def _scenarios(definition: TaskDefinition, split: Split) -> list[Scenario]:
    """Interleave the kinds of scenario, so that the first few cases are balanced too."""
    numbered = [
        (index, Scenario(name=kind.name, seed=seed, reset_arguments=kind.reset))
        for kind in definition.scenarios
        for index, seed in enumerate(kind.seeds(split))
    ]
    return [scenario for _, scenario in sorted(numbered, key=lambda pair: pair[0])]


def _prompt(definition: TaskDefinition, episode: Episode) -> list[Message]:
    """Build the chat from the last `definition.history` turns.

    The first observation stays while there is any history, since it often states the goal.
    """
    shown: JsonObject = {}

    def user_message(observation: JsonObject | None, reward: float | None, turn: int) -> Message:
        fields = _visible_part(definition, observation or {})
        for name in fields.keys() & definition.shown_once:
            value = fields[name]
            if shown.get(name) == value or (
                isinstance(value, str) and value and value.strip() in system["content"]
            ):
                del fields[name]
            shown[name] = value
        variables = {"observation": fields, "reward": reward, "turn": turn, "max_turns": definition.max_turns}
        try:
            return Message(role="user", content=render(compile_template(definition.template), variables))
        except InvalidTemplate as problem:
            raise Ungradable(f"The prompt's template failed: {problem}.") from None

    system = Message(role="system", content=definition.system or "")
    answered = episode.accepted_turns
    if answered and not definition.history:
        return [system, user_message(answered[-1].observation, answered[-1].reward, len(answered) + 1)]
    messages = [system, user_message(episode.first_observation, None, 1)]
    for number, turn in list(enumerate(answered, start=2))[-definition.history :]:
        messages += [
            Message(role="assistant", content=turn.reply.text),
            user_message(turn.observation, turn.reward, number),
        ]
    return messages
