"""One run of learning.py: the defaults, or a baseline that gets as long as their GRPO took."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

from rollboard import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.schemas.comparisons import PolicyScore
from rollboard.backend.schemas.runs import Run

METHODS = ["default", "grpo", "imitation"]
_POLL_SECONDS = 1.0
_ENDLESS = 100_000
_TIMED_STEPS = 5
# What is left is the constraint, the prompt and the batch. The rates are those of plain GRPO's own presets.
_PLAIN = {
    "rollouts": {"credit": "episode", "exploration": 0, "search_rounds": 0, "expert_joins": False},
    "grpo": {"refills": 0, "updates_per_step": 1, "schedule": "constant", "adam_beta1": 0.9},
}
_PLAIN_RATES = {"flatmate": 3e-5, "audit": 1e-4}
_PLAIN_RATE = 2e-4
_IMITATION = {"source": "expert", "examples_per_step": 16, "learning_rate": 5e-4}


class Trial(NamedTuple):
    name: str
    task: str
    seed: int
    best: float | None  # The best mean reward known. With it the score is the reward, and without it success.

    def score(self, policy: PolicyScore) -> float:
        return (policy.success_rate if self.best is None else policy.mean_reward) or 0.0


class Result(BaseModel):
    task: str
    method: str
    seed: int
    run: str
    best: float | None
    minutes: float  # From the job's start to its end.
    training_minutes: float  # After the default's warm start, if it has one, and before the evaluation.
    steps: int
    dtype: str = "float32"  # As in the run's provenance.
    greedy: float
    sampled: float
    scenarios: dict[str, float]  # Greedy.
    curve: list[tuple[float, float]]  # Minutes of training, and the greedy score on validation cases.
    # These are of the defaults alone. The start is the warm start, or else the constrained base.
    base: float | None = None
    start: float | None = None
    random: float | None = None
    gain_interval: tuple[float | None, float | None] | None = None


@dataclass
class _Clock:
    """When each step of one phase was seen to be done, in minutes from the phase's start."""

    phase: str
    began: float | None = None
    minutes: float = 0.0
    steps: dict[int, float] = field(default_factory=dict)

    def read(self, run: Run) -> None:
        if run.status == "running" and run.progress and run.progress.phase == self.phase:
            self.began = self.began or time.monotonic()
            self.minutes = (time.monotonic() - self.began) / 60
            self.steps.setdefault(run.progress.done, self.minutes)

    def at(self, step: int) -> float:
        return next((minutes for done, minutes in self.steps.items() if done >= step), self.minutes)


def _play(
    client: Client,
    values: dict[str, Any],
    phase: str = "training",
    is_enough: Callable[[_Clock], bool] = lambda _: False,
) -> tuple[Run, _Clock]:
    run, clock, was_stopped = client.submit(values), _Clock(phase), False
    while not (run := client.run(run.id)).is_finished:
        clock.read(run)
        if not was_stopped and is_enough(clock):
            was_stopped = bool(client.stop(run.id))
        time.sleep(_POLL_SECONDS)
    if run.status != "succeeded" and not was_stopped:
        sys.exit(f"Run {run.id} is {run.status}: {run.error}")
    return run, clock


def _evaluate(client: Client, trial: Trial, run: Run, policy: str, temperature: float) -> PolicyScore:
    values = {"kind": "eval", "task": trial.task, "seed": trial.seed, "name": f"{run.name}-evaluation"}
    values["evaluation"] = {"policies": [policy], "temperature": temperature}
    if trial.best is not None:
        values["definition"] = run.spec.model_dump(mode="json")["definition"]
    return client.compare([_play(client, values)[0].id]).policies[0]


def measure(client: Client, trial: Trial, method: str, default: Result | None) -> Result | None:
    """Run one method. Returns None for imitation where there is no expert."""
    name = f"learning-{trial.name}-{method}-seed-{trial.seed}"
    if default is None:
        run, clock = _play(client, {"task": trial.task, "seed": trial.seed, "name": name})
        greedy, more = _score_default(client, trial, run)
    elif method == "imitation" and trial.best is not None:
        return None
    else:
        run, clock = _train_baseline(client, method, default, name)
        greedy, more = _evaluate(client, trial, run, f"{run.id}:trained", 0), {}
    metric = "eval_success_rate" if trial.best is None else "eval_reward"
    return Result(
        task=trial.name,
        method=method,
        seed=trial.seed,
        run=run.id,
        best=trial.best,
        minutes=(run.finished_at - run.started_at).total_seconds() / 60,
        training_minutes=clock.minutes,
        steps=max(clock.steps),
        dtype=str(run.provenance["dtype"]),
        greedy=trial.score(greedy),
        sampled=trial.score(_evaluate(client, trial, run, f"{run.id}:trained", 1)),
        scenarios={each.name: trial.score(each) for each in greedy.scenarios},
        curve=[(clock.at(step), value) for step, value in client.metrics(run.id, [metric]).get(metric, [])],
        **more,
    )


def _score_default(client: Client, trial: Trial, run: Run) -> tuple[PolicyScore, dict[str, Any]]:
    scores = {each.policy: each for each in client.compare([run.id]).policies}
    start = "warm-start" if "warm-start" in scores else "base"
    (pair,) = client.compare([run.id], [start, "trained"]).pairs
    more = {"base": trial.score(scores["base"]), "start": trial.score(scores[start])}
    if trial.best is None:
        return scores["trained"], more | {"gain_interval": (pair.success_ci_low, pair.success_ci_high)}
    random = trial.score(_evaluate(client, trial, run, "random", 0))
    return scores["trained"], more | {"gain_interval": (pair.ci_low, pair.ci_high), "random": random}


def _train_baseline(client: Client, method: str, default: Result, name: str) -> tuple[Run, _Clock]:
    values = client.run(default.run).spec.model_dump(mode="json") | {"name": name}
    if values["warm_start"]["source"] != "none":
        values["model"] = f"{default.run}:warm-start"
    # Only the trained policy is wanted, and `measure` plays that.
    values = overlay(values, overlay(_PLAIN, {"evaluation": {"episodes": 1, "patience": None}}))
    if method == "grpo":
        rate = _PLAIN_RATES.get(default.task, _PLAIN_RATE)
        changes = {"steps": _ENDLESS, "warm_start": {"source": "none"}, "grpo": {"learning_rate": rate}}
        return _play(
            client, overlay(values, changes), "training", lambda c: c.minutes >= default.training_minutes
        )

    def imitating(steps: int) -> dict[str, Any]:
        return overlay(values, {"steps": 0, "warm_start": {**_IMITATION, "steps": steps}})

    # Its rate falls to 0, so it must know its length: a few steps are timed first.
    _, clock = _play(client, imitating(_ENDLESS), "warm start", lambda c: len(c.steps) > _TIMED_STEPS + 1)
    (first, began), *_, (last, ended) = list(clock.steps.items())[1:]
    steps = round(default.training_minutes * (last - first) / (ended - began))
    return _play(client, imitating(steps), "warm start")
