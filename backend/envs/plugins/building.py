"""Turn a user's declaration into a `Task`, and a user's function into a policy."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any

from rollboard.backend.config.building import Values, build_spec, nest, override
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.constraints import MAX_CHOICES, Constraint
from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Reply, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import PolicyFailure, Request
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.envs.data.questions import build_question_task, parse_text
from rollboard.backend.envs.plugins.calling import (
    MAX_TIMEOUTS,
    TimeLimit,
    TimeLimitExceeded,
    await_if_needed,
    failure_report,
)
from rollboard.backend.envs.plugins.declarations import (
    AgentTask,
    DatasetTask,
    Declaration,
    EnvironmentTask,
)
from rollboard.backend.envs.plugins.reward_functions import TrlGrader
from rollboard.backend.envs.plugins.rows import MAX_ROWS, Table, read_table
from rollboard.backend.envs.plugins.simulator import UserSimulator
from rollboard.backend.envs.plugins.values import (
    WrongValue,
    is_list,
    require_flag,
    require_list,
    require_number,
    require_text,
)
from rollboard.backend.envs.presets import USER_PRESETS
from rollboard.backend.envs.task import AgentResult, Task, Ungradable
from rollboard.backend.schemas.agent_file import PlainTask

_AGENT_DEFAULTS = {"rollouts": {"mode": "agent", "turn_discount": 0.9}}
_QUESTIONS = PlainTask(asks_questions=True)


@dataclass(frozen=True)
class Limits:
    """The time limits on a declaration's code. An agent's is kept by its rollout runner."""

    function: TimeLimit
    environment: TimeLimit

    @classmethod
    def of(cls, spec: RunSpec | None) -> "Limits":
        """Return a spec's limits, or without one the settings' defaults."""
        names = ("code_timeout_seconds", "endpoint_timeout_seconds")
        return cls(
            *(TimeLimit(getattr(spec, each, RunSpec.model_fields[each].default), each) for each in names)
        )


DEFAULT_LIMITS = Limits.of(None)


def build_task(name: str, declared: Declaration, limits: Limits = DEFAULT_LIMITS) -> Task:
    """Build the task that a declaration describes. Raises BadInput that names the faulty argument."""
    defaults = _AGENT_DEFAULTS if isinstance(declared, AgentTask) else {}
    shared = {
        "name": name,
        "description": str(declared.description) or "A task from the tasks folder.",
        "presets": _build_presets(name, override(defaults, nest(declared.settings))),
    }
    try:
        match declared:
            case DatasetTask():
                return _dataset_task(declared, shared, limits)
            case AgentTask():
                return _agent_task(declared, shared)
            case EnvironmentTask():
                return _environment_task(declared, shared, limits)
    except WrongValue as error:
        raise BadInput(f"{error}.") from None
    raise BadInput("declare a DatasetTask, an AgentTask or an EnvironmentTask.")


class UserPolicy:
    """A policy made from `function(messages)` or `function(messages, observation)`.

    The function gets copies, so it cannot change the episode.
    """

    gains_from_batches = False

    def __init__(self, function: Callable[..., Any], limit: TimeLimit) -> None:
        self._function, self._limit = function, limit
        self._count = 2 if "observation" in list(inspect.signature(function).parameters)[1:2] else 1

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        replies: list[Reply | PolicyFailure] = []
        timeouts = 0
        for request in requests:
            if timeouts == MAX_TIMEOUTS:
                replies.append(
                    PolicyFailure(f"Not tried, after {timeouts} time-outs of the policy in this batch.")
                )
                continue
            arguments = copy.deepcopy((request.messages, request.observation)[: self._count])
            try:
                text = require_text(
                    self._limit.call(partial(self._function, *arguments)), "The policy's reply"
                )
                replies.append(Reply(text=valid_utf8(text)))
            except WrongValue as error:
                replies.append(PolicyFailure(f"{error}."))
            except USER_ERRORS as error:
                timeouts += isinstance(error, TimeLimitExceeded)
                replies.append(PolicyFailure(failure_report("The policy", error)))
        return replies


def _build_presets(name: str, settings: Values) -> dict[str, Values]:
    presets: dict[str, Values] = {preset: override(each, settings) for preset, each in USER_PRESETS.items()}
    try:
        for preset in presets:
            build_spec({"task": name, "preset": preset}, presets)
    except BadInput as error:
        raise BadInput(f"settings: {error}") from None
    return presets


def _dataset_task(declared: DatasetTask, shared: dict[str, Any], limits: Limits) -> Task:
    table = read_table(declared.rows, declared.held_out, needs_prompt=True)
    grader = TrlGrader.from_declaration(declared, table, limits.function)
    task = build_question_task(
        table.splits, rewards={}, success=None, grade_batch=grader, plain=_QUESTIONS, **shared
    )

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
        plain=_QUESTIONS,
        max_turns=_require_turns(declared.max_turns),
        **shared,
    )


def _run_agent(declared: AgentTask, table: Table, base_url: str, scenario: Scenario) -> AgentResult:
    result = await_if_needed(declared.agent(base_url, table.row(scenario)))
    fields = result if isinstance(result, dict) else {"reward": result}
    reward, success = fields.get("reward"), fields.get("success")
    try:
        given = require_list(reward, "the rewards") if is_list(reward) else [reward]
        rewards = [require_number(each, "a reward") for each in given]
        if not rewards:
            raise WrongValue("its list is empty")
        return AgentResult(rewards, None if success is None else require_flag(success, "success"))
    except WrongValue as error:
        raise TypeError(
            "an agent returns a number, a list with a number for each call, or "
            f'{{"reward": ..., "success": ...}}; {error}'
        ) from None


def _require_turns(max_turns: object) -> int:
    if not isinstance(max_turns, Integral) or int(max_turns) < 1:
        raise WrongValue("max_turns must be a whole number, 1 or more")
    return int(max_turns)


def _environment_task(declared: EnvironmentTask, shared: dict[str, Any], limits: Limits) -> Task:
    penalty = require_number(declared.invalid_penalty, "invalid_penalty")
    has_success = require_flag(declared.has_success, "has_success")
    legal_replies = declared.legal_replies

    def environment(episode: Episode) -> float:
        return sum(turn.reward or 0.0 for turn in episode.accepted_turns)

    def invalid(episode: Episode) -> float:
        return -penalty if episode.outcome == "invalid" else 0.0

    if legal_replies is not None and not callable(legal_replies):
        try:
            _legal_replies(legal_replies, limits.environment, {})
        except Ungradable as error:
            raise BadInput(str(error)) from None
    legal = None if legal_replies is None else partial(_legal_replies, legal_replies, limits.environment)
    if not callable(declared.environment):
        raise BadInput("environment: give the class, not an instance. Each episode gets its own.")
    return Task(
        simulator=partial(UserSimulator, declared.environment, limits.environment),
        simulator_replays=False,
        takes_endpoint=False,
        train=_seed_scenarios("train_seeds", declared.train_seeds),
        validation=_seed_scenarios("validation_seeds", declared.validation_seeds),
        held_out=_seed_scenarios("held_out_seeds", declared.held_out_seeds),
        max_turns=_require_turns(declared.max_turns),
        prompt=partial(_build_prompt, require_text(declared.system or "", "system")),
        legal_replies=legal,
        parse=parse_text,
        suspicion=lambda failure, *_: "certain" if failure.names_action else "none",
        is_complete=lambda _: False,
        rewards={"environment": environment, "invalid": invalid},
        step_reward_weight=1.0,
        success=(lambda episode: bool(episode.observation.get("success"))) if has_success else None,
        random_reply=None if legal is None else lambda seen, rng: rng.choice(legal(seen).choices),
        plain=PlainTask(
            system=declared.system or "",
            legal_replies=None if legal_replies is None or callable(legal_replies) else list(legal_replies),
            max_turns=int(declared.max_turns),
        ),
        expert=None if declared.expert is None else UserPolicy(declared.expert, limits.function),
        **shared,
    )


def _legal_replies(
    given: Sequence[str] | Callable[[str], Sequence[str]], limit: TimeLimit, observation: JsonObject
) -> Constraint:
    try:
        replies = limit.call(partial(given, str(observation["text"]))) if callable(given) else given
        if inspect.isgenerator(replies):  # Its body has yet to run.
            replies = limit.call(partial(list, islice(replies, MAX_CHOICES + 1)))
    except USER_ERRORS as error:
        raise Ungradable(failure_report("legal_replies", error)) from None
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
