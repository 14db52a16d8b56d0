"""`rollboard.Agent`: an exported policy with its task's prompt, history rule, parser and constraint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.episodes import Episode, JsonObject, Turn
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import Policy, PolicyFailure
from rollboard.backend.envs.data.questions import parse_text
from rollboard.backend.envs.exported import rebuild_task
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts import dialogue
from rollboard.backend.schemas.agent_file import AGENT_FILE, AGENT_FORMAT, AgentFile
from rollboard.backend.training.models.download import fetch_model
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.self_check import load_verified

_OBSERVATION = TypeAdapter(JsonObject)


class Agent:
    """A trained policy that plays as it did in its run's evaluation. It needs no runner.

        agent = Agent.load("my-export")
        agent.reset()
        action = agent.act(observation)

    It decodes greedily, and keeps one episode's history. Make one for each thread.
    """

    def __init__(self, _task: Task, _policy: Policy) -> None:
        """Use `load`."""
        self._task, self._policy = _task, _policy
        self._episode: Episode | None = None

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: Literal["auto", "cpu", "cuda"] = "auto") -> Self:
        """Load a folder that `rollboard export` wrote. Raises BadInput if it is none."""
        file = _read_agent_file(path := Path(folder).expanduser().absolute())
        task, spec = rebuild_task(file, Home.from_environment()), file.spec
        # A merged model's weights are whole, whatever its base was held in.
        is_adapter = (path / "adapter_config.json").is_file()
        compute = ComputeSettings(
            device=device, quantization=spec.compute.quantization if is_adapter else "none"
        )
        model = load_verified(fetch_model(str(path)), compute)
        return cls(task, ModelPolicy(model, spec.sampling, task.is_complete, greedy=True))

    def reset(self) -> None:
        """Forget the episode so far. Call it before each new one."""
        self._episode = None

    def act(self, observation: Any, reward: float | None = None) -> Any:
        """Return the action for an observation, as the task's environment takes it.

        For a server or a bundled environment, give the observation's dict and get the action's. For a task in
        text, give the text, or a question's messages, and get the reply without its reasoning. `reward` is
        that of the last action; only a prompt that shows it needs it.

        Raises InvalidAction if the reply holds no action, and BadInput if the observation lacks what the
        prompt needs. The history then stays as it was.
        """
        task = self._task
        episode = dialogue.observe(task, self._episode, self._to_observation(observation), reward)
        request = dialogue.request_after(task, episode)
        (reply,) = self._policy.reply([request])
        if isinstance(reply, PolicyFailure):
            raise RollboardError(reply.cause)
        action = task.read_action(reply.text)
        episode.turns = [*episode.turns, Turn(prompt=request.messages, reply=reply, action=action)]
        self._episode = episode
        return action["text"] if task.parse is parse_text else action

    def _to_observation(self, given: Any) -> JsonObject:
        is_text_task = self._task.parse is parse_text
        if is_text_task and not isinstance(given, Mapping):
            given = {"prompt" if dialogue.asks_questions(self._task) else "text": given}
        try:
            return _OBSERVATION.validate_python(given)
        except ValidationError:
            wanted = "text" if is_text_task else "a dict of JSON values, as the environment sent it"
            raise BadInput(f"observation: expected {wanted}.") from None


def _read_agent_file(folder: Path) -> AgentFile:
    try:
        file = AgentFile.model_validate_json((folder / AGENT_FILE).read_bytes())
        if file.format > AGENT_FORMAT:
            raise BadInput(f"{folder} was exported by a newer Rollboard. Upgrade to load it.")
        file.spec  # noqa: B018 - it validates the settings.
    except OSError:
        raise BadInput(
            f"{folder} has no {AGENT_FILE}. Make it with: rollboard export RUN --to FOLDER"
        ) from None
    except ValidationError as error:
        raise BadInput(f"{folder / AGENT_FILE} is damaged: {error.errors()[0]['msg']}.") from None
    return file
