"""Gymnasium's environments with discrete actions, played through text."""

import inspect
import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from rollboard.backend.config.building import nest, override
from rollboard.backend.core.episodes import Episode, Message
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.plugins.building import Limits, build_task
from rollboard.backend.envs.plugins.declarations import EnvironmentTask, Step
from rollboard.backend.envs.suites.common import SEEDS, require_known
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.url import defaults

MAX_NUMBERS = 256  # In one observation. More is a picture, or too long a prompt.
_ENDLESS_TURNS = 100
_LISTED_ACTION = re.compile(r"^\s*(?:[-*] |\| )(\d+)\s*[:|]\s*([^|\n]+)", re.MULTILINE)
_LINK = re.compile(r"\[([^]]*)\]\(http[^)]*\)")
_STYLE = re.compile(r"\x1b\[([\d;]*)m")
_LAST_ACTION = re.compile(r"\s*\(\w+\)\s*")
_COLOURS = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_CPU_SETTINGS = {
    "steps": 30,
    "grpo.prompts_per_step": defaults.CASES_PER_STEP["state"],
    "grpo.updates_per_step": 4,
    **defaults.OPTIMISER["state"],
    **defaults.CHECKS,
}


class TextEnvironment:
    """One episode. An action's name goes in, and the observation comes out as text."""

    def __init__(self, name: str, actions: list[str]) -> None:
        self._environment, self._actions = _make(name), actions

    def reset(self, seed: int) -> str:
        return self._describe(self._environment.reset(seed=seed)[0])

    def step(self, reply: str) -> Step:
        names = [each.casefold() for each in self._actions]
        if (name := reply.strip().casefold()) not in names:
            raise InvalidAction(f"The reply must be one of: {', '.join(self._actions)}.")
        action = int(self._environment.action_space.start) + names.index(name)
        observation, reward, terminated, truncated, _ = self._environment.step(action)
        return Step(self._describe(observation), float(reward), bool(terminated or truncated))

    def close(self) -> None:
        self._environment.close()

    def _describe(self, observation: object) -> str:
        drawn = [plain_text(self._environment.render())] if self._environment.render_mode else []
        return "\n".join([*drawn, f"Observation: {_write(observation)}"])


def make_task(reference: str, name: str, limits: Limits) -> Task:
    require_known(name, gymnasium.registry)
    try:
        environment = _make(name)
    except gymnasium.error.DependencyNotInstalled as error:
        raise BadInput(str(error)) from None
    with closing(environment):
        _require_supported(environment)
        document = _LINK.sub(r"\1", inspect.getdoc(environment.unwrapped) or "")
        actions = _name_actions(environment.action_space, document)
    about = " ".join(_section(document, "Description").partition("\n\n")[0].split())
    system = f"You act in {name}. {about}".strip() + f"\nReply with one action: {', '.join(actions)}."
    turns = gymnasium.spec(name).max_episode_steps or _ENDLESS_TURNS
    declared = EnvironmentTask(
        environment=partial(TextEnvironment, name, actions),
        description=f"Gymnasium's {name}.",
        system=system,
        max_turns=turns,
        # Where turns cost something, an invalid reply must not be the cheap way out.
        invalid_penalty=turns,
        has_success=False,
        legal_replies=actions,
        settings={
            "rollouts.constrained": True,
            "rollouts.prompt": "state",
            "rollouts.credit": "state",
            "rollouts.exploration": defaults.EXPLORATION,
            "rollouts.max_trajectory_tokens": max(32768, 1024 * turns),
            "grpo.beta": 0.0,
            "sampling.max_reply_tokens": max(len(each.encode()) for each in actions) + 8,
        },
        **SEEDS,
    )
    task = build_task(reference, declared, limits)

    def latest_only(episode: Episode) -> list[Message]:
        said = str(episode.observation["text"])
        return [Message(role="system", content=system), Message(role="user", content=said)]

    return replace(
        task,
        state_prompt=latest_only,
        presets={**task.presets, "cpu": override(task.presets["cpu"], nest(_CPU_SETTINGS))},
    )


def plain_text(drawn: str) -> str:
    """Return a terminal drawing without its colours, and a line for each place that they marked.

    The name of the last action is left out: it is no part of the state, and would keep states from recurring.
    """
    lines, marks = list[str](), list[str]()
    for line in drawn.splitlines():
        text, *styled = _STYLE.split(line)
        for codes, following in zip(styled[::2], styled[1::2], strict=True):
            for code in (int(each) for each in codes.split(";") if re.fullmatch("[34][0-7]", each)):
                colour = _COLOURS[code % 10] + (" background" if code >= 40 else "")
                marks.append(f"Marked in {colour}: line {len(lines) + 1}, character {len(text) + 1}")
            text += following
        if text.strip() and not _LAST_ACTION.fullmatch(text):
            lines.append(text.rstrip())
    return "\n".join([*lines, *marks])


def _make(name: str) -> Any:
    """Make it without its time limit, which becomes the task's: a cut-off episode has not ended."""
    spec = gymnasium.spec(name)
    kind = spec.entry_point
    kind = gymnasium.envs.registration.load_env_creator(kind) if isinstance(kind, str) else kind
    can_draw = "ansi" in getattr(kind, "metadata", {}).get("render_modes", ())
    return gymnasium.make(spec, max_episode_steps=-1, **({"render_mode": "ansi"} if can_draw else {}))


def _require_supported(environment: Any) -> None:
    actions, observations = environment.action_space, environment.observation_space
    if not isinstance(actions, gymnasium.spaces.Discrete) or actions.n > defaults.MAX_EXPLORED_ACTIONS:
        raise BadInput(
            f"its actions are {str(actions)[:80]}, and only up to {defaults.MAX_EXPLORED_ACTIONS} discrete "
            "ones can be played."
        )
    if (count := _count_numbers(observations.sample())) > MAX_NUMBERS:
        raise BadInput(f"an observation has {count:,} numbers, and a prompt takes {MAX_NUMBERS}.")


def _count_numbers(value: object) -> int:
    if isinstance(value, dict | tuple):
        return sum(map(_count_numbers, value.values() if isinstance(value, dict) else value))
    return int(np.size(np.asarray(value)))


def _write(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name} {_write(each)}" for name, each in value.items())
    if isinstance(value, tuple | np.ndarray):
        return f"[{', '.join(map(_write, value if isinstance(value, tuple) else np.atleast_1d(value)))}]"
    return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)


def _name_actions(space: Any, document: str) -> list[str]:
    """Take the names that its documentation gives, if it names each action. Otherwise use their numbers."""
    numbers = [str(int(space.start) + each) for each in range(int(space.n))]
    listed = dict(_LISTED_ACTION.findall(_section(document, "Action Space")))
    names = [re.sub(r"\s*\(.*?\)", "", listed.get(each, "")).strip(" .").lower() for each in numbers]
    return names if all(names) and len(set(names)) == len(names) else numbers


def _section(document: str, heading: str) -> str:
    found = re.search(rf"^ *#+ {heading}\s*\n(.*?)(?=^ *#|\Z)", document, re.MULTILINE | re.DOTALL)
    return found[1].strip() if found else ""
