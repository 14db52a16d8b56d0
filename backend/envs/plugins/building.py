"""Turn a user's declaration into a `Task`, and a user's function into a policy."""

import copy
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Integral, Real
from typing import Any

from pydantic import BaseModel

from rollboard.backend.config.building import Values, build_spec, nest, override
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import FunctionPolicy, Request
from rollboard.backend.envs.data.questions import Answer, StepCount, build_question_task, parse_text
from rollboard.backend.envs.environment import EnvironmentFailure, InvalidAction, StepResult
from rollboard.backend.envs.plugins.coroutines import await_if_needed
from rollboard.backend.envs.plugins.declarations import (
    AgentTask,
    DatasetTask,
    Declaration,
    EnvironmentTask,
    Step,
)
from rollboard.backend.envs.plugins.reward_functions import TrlGrader
from rollboard.backend.envs.plugins.rows import MAX_ROWS, Table, read_table
from rollboard.backend.envs.presets import USER_PRESETS
from rollboard.backend.envs.task import AgentResult, Task, Ungradable

_AGENT_DEFAULTS = {"rollouts": {"mode": "agent", "turn_discount": 0.9}}


def build_task(name: str, declared: Declaration) -> Task:
    """Build the task that a declaration describes. Raises BadInput that names the faulty argument."""
    defaults = _AGENT_DEFAULTS if isinstance(declared, AgentTask) else {}
    shared = {
        "name": name,
        "description": str(declared.description) or "A task from the tasks folder.",
        "presets": _build_presets(name, override(defaults, nest(declared.settings))),
    }
    match declared:
        case DatasetTask():
            return _dataset_task(declared, shared)
        case AgentTask():
            return _agent_task(declared, shared)
        case EnvironmentTask():
            return _environment_task(declared, shared)
    raise BadInput("declare a DatasetTask, an AgentTask or an EnvironmentTask.")


def wrap_policy(function: Callable[..., Any]) -> FunctionPolicy:
    """Wrap `function(messages)` or `function(messages, observation)` as a policy.

    The function gets copies, so it cannot change the episode.
    """
    count = 2 if "observation" in list(inspect.signature(function).parameters)[1:2] else 1

    def reply(request: Request) -> Any:
        return await_if_needed(function(*copy.deepcopy((request.messages, request.observation)[:count])))

    return FunctionPolicy(reply)


def _build_presets(name: str, settings: Values) -> dict[str, Values]:
    presets: dict[str, Values] = {preset: override(each, settings) for preset, each in USER_PRESETS.items()}
    try:
        for preset in presets:
            build_spec({"task": name, "preset": preset}, presets)
    except BadInput as error:
        raise BadInput(f"settings: {error}") from None
    return presets


def _dataset_task(declared: DatasetTask, shared: dict[str, Any]) -> Task:
    table = read_table(declared.rows, declared.held_out, needs_prompt=True)
    grader = TrlGrader.from_declaration(declared, table)
    task = build_question_task(table.splits, rewards={}, success=None, grade_batch=grader, **shared)

    def with_max_steps(spec: Any, _splits: object) -> Task:
        steps = max(1, spec.total_steps(len(task.train)))  # A reward's schedule may divide by it.
        return replace(task, grade_batch=replace(grader, max_steps=steps))

    return replace(task, configure=with_max_steps)


def _agent_task(declared: AgentTask, shared: dict[str, Any]) -> Task:
    table = read_table(declared.rows, declared.held_out, needs_prompt=False)
    return build_question_task(
        table.splits,
        rewards={},
        success=None,
        agent=partial(_run_agent, declared, table),
        modes=("agent",),
        max_turns=declared.max_turns,
        **shared,
    )


def _run_agent(declared: AgentTask, table: Table, base_url: str, scenario: Scenario) -> AgentResult:
    result = await_if_needed(declared.agent(base_url, table.row(scenario)))
    fields = result if isinstance(result, dict) else {"reward": result}
    reward, success = fields.get("reward"), fields.get("success")
    rewards: list[Any] = list(reward) if isinstance(reward, list | tuple) else [reward]
    if not rewards or not all(isinstance(each, Real) for each in rewards):
        raise TypeError(
            "an agent returns a number, a list with a number for each call, or "
            f'{{"reward": ..., "success": ...}}; this one returned {repr(result)[:100]}'
        )
    return AgentResult([float(each) for each in rewards], None if success is None else bool(success))


def _environment_task(declared: EnvironmentTask, shared: dict[str, Any]) -> Task:
    def environment(episode: Episode) -> float:
        return sum(turn.reward or 0.0 for turn in episode.accepted_turns)

    def invalid(episode: Episode) -> float:
        return -declared.invalid_penalty if episode.outcome == "invalid" else 0.0

    if declared.legal_replies is not None and not callable(declared.legal_replies):
        try:
            _legal_replies(declared.legal_replies, {})
        except Ungradable as error:
            raise BadInput(str(error)) from None
    if not callable(declared.environment):
        raise BadInput("environment: give the class, not an instance. Each episode gets its own.")
    return Task(
        simulator=partial(UserSimulator, declared.environment),
        simulator_replays=False,
        takes_endpoint=False,
        train=_seed_scenarios("train_seeds", declared.train_seeds),
        validation=_seed_scenarios("validation_seeds", declared.validation_seeds),
        held_out=_seed_scenarios("held_out_seeds", declared.held_out_seeds),
        max_turns=declared.max_turns,
        prompt=partial(_build_prompt, declared.system),
        legal_replies=None
        if declared.legal_replies is None
        else partial(_legal_replies, declared.legal_replies),
        parse=parse_text,
        suspicion=lambda failure, *_: "certain" if failure.names_action else "none",
        is_complete=lambda _: False,
        rewards={"environment": environment, "invalid": invalid},
        step_reward_weight=1.0,
        success=(lambda episode: bool(episode.observation.get("success"))) if declared.has_success else None,
        random_reply=None,
        expert=declared.expert and wrap_policy(declared.expert),
        **shared,
    )


def _legal_replies(
    given: Sequence[str] | Callable[[str], Sequence[str]], observation: JsonObject
) -> Constraint:
    try:
        replies = await_if_needed(given(str(observation["text"]))) if callable(given) else given
    except USER_ERRORS as error:
        raise Ungradable(crash_report("legal_replies", error)) from None
    try:
        if isinstance(replies, str):
            raise TypeError("give a list of replies, and not one text")
        return Constraint.one_of(replies)
    except (TypeError, ValueError) as error:
        raise Ungradable(f"legal_replies: {error}.") from None


def _seed_scenarios(field: str, seeds: Iterable[int]) -> list[Scenario]:
    listed = list(islice(seeds, MAX_ROWS + 1))
    if len(listed) > MAX_ROWS or not all(
        isinstance(each, Integral) and 0 <= int(each) < 2**63 for each in listed
    ):
        raise BadInput(f"{field}: give at most {MAX_ROWS:,} whole numbers, 0 or more.")
    return [Scenario(name="episode", seed=int(seed)) for seed in dict.fromkeys(listed)]


def _build_prompt(system: str, episode: Episode) -> list[Message]:
    messages = [Message(role="system", content=system)] if system else []
    messages.append(Message(role="user", content=str((episode.first_observation or {})["text"])))
    for turn in episode.accepted_turns:
        text = str((turn.observation or {})["text"])
        messages += [Message(role="assistant", content=turn.reply.text), Message(role="user", content=text)]
    return messages


class _Said(BaseModel):
    text: str
    success: bool = False


class UserSimulator:
    """An environment from the tasks folder."""

    action_type = Answer
    observation_type = _Said

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create, self._state = create, StepCount()
        self._environment: Any = None

    def reset(self, arguments: JsonObject) -> StepResult:
        self.close()
        with _report_crashes():
            self._environment, self._state = self._create(), StepCount()
            text = await_if_needed(self._environment.reset(arguments["seed"]))
            if not isinstance(text, str):
                raise TypeError(f"reset must return text, and returned {type(text).__name__}")
            return StepResult(_Said(text=text).model_dump())

    def step(self, action: Answer) -> StepResult:
        self._state.step_count += 1
        with _report_crashes():
            step = await_if_needed(self._environment.step(action.text))
            if not isinstance(step, Step):
                raise TypeError(f"step must return a rollboard.Step, and returned {type(step).__name__}")
            if not math.isfinite(step.reward):
                raise ValueError(f"a step's reward must be finite, and is {step.reward}")
            observation = _Said(text=step.observation, success=bool(step.success))
            return StepResult(observation.model_dump(), float(step.reward), bool(step.done))

    def state(self) -> BaseModel:
        return self._state

    def close(self) -> None:
        environment, self._environment = self._environment, None
        if hasattr(environment, "close"):
            with _report_crashes():
                await_if_needed(environment.close())


@contextmanager
def _report_crashes() -> Iterator[None]:
    """Turn a crash in the user's environment into an EnvironmentFailure with its traceback."""
    try:
        yield
    except InvalidAction:
        raise
    except USER_ERRORS as error:
        raise EnvironmentFailure(crash_report("The environment", error)) from None
