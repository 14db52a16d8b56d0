"""Environments of the verifiers library: installed packages that define `load_environment`."""

import asyncio
import functools
import inspect
import json
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from importlib import metadata
from typing import Any

import verifiers
from openai import AsyncOpenAI

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.plugins.building import Limits, build_task
from rollboard.backend.envs.plugins.declarations import AgentTask, DatasetTask, Declaration, Row
from rollboard.backend.envs.task import Task

MAX_ROWS = 20_000
_MAX_TURNS = 32
_failures = ContextVar[list[Exception]]("failures")


def make_task(reference: str, name: str, limits: Limits) -> Task:
    environment = _load(name)
    if environment.message_type != "chat":
        raise BadInput("it takes completions, and only chat is supported.")
    for rubric in _rubrics(environment.rubric):
        if rubric._get_group_reward_funcs():
            raise BadInput("its rubric scores whole groups, which is not supported.")
        rubric.funcs[:] = map(_noting_failure, rubric.funcs)
    train, held_out = (_rows(each) for each in (environment.dataset, environment.eval_dataset))
    rows: dict[str, Any] = {"rows": train or held_out, "held_out": held_out if train and held_out else None}
    shared = {**rows, "description": f"The verifiers environment {name}."}

    async def rubric_score(completions: list[Any], source: list[str], **_: Any) -> list[float]:
        return await asyncio.gather(*map(functools.partial(_score_reply, environment), source, completions))

    declared: Declaration
    if type(environment) is verifiers.SingleTurnEnv and not environment.oai_tools:
        declared = DatasetTask(reward_funcs=rubric_score, **shared)
    else:
        turns = getattr(environment, "max_turns", 0)
        agent = functools.partial(_play, environment)
        declared = AgentTask(agent=agent, max_turns=turns if turns > 0 else _MAX_TURNS, **shared)
    return build_task(reference, declared, limits)


def _load(name: str) -> Any:
    """Import only a package that depends on verifiers, so that a task's name cannot run just any module."""
    package = name.rpartition("/")[2]
    try:
        required = metadata.requires(package) or []
    except metadata.PackageNotFoundError:
        raise BadInput(
            f"no package {package} is installed on the runner. Install it beside Rollboard."
        ) from None
    if not any(re.match(r"verifiers(?![\w.-])(?!.*extra ==)", each) for each in required):
        raise BadInput(f"the package {package} does not depend on verifiers, so it is no environment.")
    # An environment takes these signals over, and the job needs them to stop cleanly.
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        return verifiers.load_environment(package)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _rubrics(rubric: Any) -> Iterator[Any]:
    yield rubric
    for each in getattr(rubric, "rubrics", []):
        yield from _rubrics(each)


def _noting_failure(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a reward function so that its exceptions are recorded for `_score`.

    A rubric counts a reward function's crash as 0. Here it must leave the episode unscored.
    """

    @functools.wraps(function)
    async def call(**arguments: Any) -> float:
        try:
            result = function(**arguments)
            return float(await result if inspect.isawaitable(result) else result)
        except Exception as error:
            _failures.get().append(error)
            raise

    return call


def _rows(dataset: Any) -> list[Row]:
    """Return up to `MAX_ROWS` of a dataset's rows.

    Each row is kept whole as text, since its columns may clash with a reward function's arguments.
    """
    if dataset is None:
        return []
    kept = dataset if len(dataset) <= MAX_ROWS else dataset.shuffle(seed=0).select(range(MAX_ROWS))
    return [{"prompt": row["prompt"], "source": json.dumps(row, default=str)} for row in kept]


async def _score(environment: Any, state: Any) -> float:
    if state.get("error"):
        raise state["error"]
    _failures.set(failures := list[Exception]())
    await environment.rubric.score_rollout(state, score_sem=nullcontext())
    if failures:
        raise failures[0]
    return float(state["reward"])


async def _score_reply(environment: Any, source: str, completion: list[dict[str, str]]) -> float:
    state = await environment.setup_state(await environment.init_state(json.loads(source), None, "policy"))
    state["completion"] = completion
    state["trajectory"] = [{"prompt": state["prompt"], "completion": completion}]
    return await _score(environment, state)


async def _play(environment: Any, base_url: str, row: Row) -> float:
    async with AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0, timeout=None) as client:
        state = await environment.rollout(json.loads(row["source"]), client, "policy", {})
        return await _score(environment, state)
