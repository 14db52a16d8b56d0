"""A task made of a server's description and a definition, with no Python."""

from collections.abc import Callable, Iterable
from functools import partial

from rollboard.backend.config.definition import TaskDefinition, compared_fields, prompt_fields
from rollboard.backend.config.templates import TemplateProblem, compile_template, render
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.parsing import holds_json_object
from rollboard.backend.envs.presets import URL_PRESETS
from rollboard.backend.envs.task import Suspicion, Task, Ungradable
from rollboard.backend.envs.url import rewards
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.random_actions import ActionWriter
from rollboard.backend.schemas.endpoints import Description, RewardHabits


def url_task(definition: TaskDefinition, description: Description, habits: RewardHabits) -> Task:
    space = ActionSpace(description)
    writer = ActionWriter(space, definition.actions, partial(_visible, definition))
    return Task(
        name=description.url,
        description=f"The environment at {description.url}.",
        train=_scenarios(definition, "train"),
        validation=_scenarios(definition, "validation"),
        held_out=_scenarios(definition, "held_out"),
        max_turns=definition.max_turns,
        prompt=partial(_prompt, definition),
        parse=space.parse,
        suspicion=partial(_suspicion, definition, space),
        stable_part=partial(_only, compared_fields, definition),
        is_complete=holds_json_object,
        rewards=rewards.rewards(definition, habits),
        is_never_paid=bool(definition.reward_weight) and not habits.pays,
        success=partial(rewards.succeeded, definition.success) if definition.success else None,
        random_reply=writer.legal,
        junk_reply=writer.junk,
        empty_reply=writer.empty,
        presets=URL_PRESETS,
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


def _only(
    choose: Callable[[TaskDefinition, Iterable[str]], list[str]],
    definition: TaskDefinition,
    observation: JsonObject,
) -> JsonObject:
    return {name: observation[name] for name in choose(definition, observation)}


def _visible(definition: TaskDefinition, observation: JsonObject) -> JsonObject:
    """A tool's result comes several times over, in a wrapper. Its text is all that a model needs."""
    shown = _only(prompt_fields, definition, observation)
    match shown.get("result"):
        case {"content": [_, *_] as parts} if "tool_name" in observation:
            texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
            if all(isinstance(text, str) for text in texts):
                shown["result"] = "\n".join(map(str, texts))
    return shown


def _scenarios(definition: TaskDefinition, split: Split) -> list[Scenario]:
    """The kinds in turn, so that the first few cases are balanced too."""
    numbered = [
        (place, Scenario(name=kind.name, seed=seed, reset_arguments=kind.reset))
        for kind in definition.scenarios
        for place, seed in enumerate(kind.seeds(split))
    ]
    return [scenario for _, scenario in sorted(numbered, key=lambda pair: pair[0])]


def _prompt(definition: TaskDefinition, episode: Episode) -> list[Message]:
    """The first observation stays while there is any history: it often states the goal."""

    def said(observation: JsonObject | None, reward: float | None, turn: int) -> Message:
        shown = _visible(definition, observation or {})
        variables = {"observation": shown, "reward": reward, "turn": turn, "max_turns": definition.max_turns}
        try:
            return Message(role="user", content=render(compile_template(definition.template), variables))
        except TemplateProblem as problem:
            raise Ungradable(f"The prompt's template failed: {problem}.") from None

    system = Message(role="system", content=definition.system or "")
    answered = episode.answered
    if answered and not definition.history:
        return [system, said(answered[-1].observation, answered[-1].reward, len(answered) + 1)]
    messages = [system, said(episode.first_observation, None, 1)]
    for number, turn in list(enumerate(answered, start=2))[-definition.history :]:
        messages += [
            Message(role="assistant", content=turn.reply.text),
            said(turn.observation, turn.reward, number),
        ]
    return messages
