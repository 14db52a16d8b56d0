"""Playing policies on the held-out scenarios, and the job that does only that."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, TypeGuard

from rollboard.backend.config.evaluation import GREEDY_SUFFIX
from rollboard.backend.config.spec import SCRIPTED_POLICIES
from rollboard.backend.core.episodes import FALLBACK, Episode, JsonObject, Scenario, success_rate
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import Policy
from rollboard.backend.envs.plugins.loading import load_policy
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.policies.server import ServerPolicy, is_server
from rollboard.backend.rollouts.runner import EnvRolloutRunner, RolloutRunner
from rollboard.backend.rollouts.sessions.access import secret_from_variable
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.jobs.job import Job

if TYPE_CHECKING:
    from rollboard.backend.training.models.policy import ModelPolicy

logger = logging.getLogger(__name__)

_EPISODES_PER_REPORT = 64


class HeldOutEvaluation:
    """Plays policies on the held-out scenarios one after another, and reports their episodes.

    Both an evaluation job and the end of a training run use it. Every policy gets the same scenarios and
    seeds. `policies` names all that will be played, so that progress has a total.
    """

    def __init__(self, job: Job, step: int, policies: Sequence[str]) -> None:
        self._job, self._step, self._policies = job, step, policies
        self._scenarios = job.rollout_runner.task.held_out[: job.spec.evaluation.episodes]
        settings = job.spec.evaluation
        self._adds_greedy = job.spec.kind == "train" and settings.effective_temperature > 0
        models = set(policies) - {"expert", f"trained+{FALLBACK}"} if self._adds_greedy else set()
        self._done, self._total = 0, (len(policies) * settings.samples + len(models)) * len(self._scenarios)
        self._unscored_causes: list[str] = []
        self._batches, self._has_turns = 0, False

    def finish_training_evaluation(self, trained: Policy) -> None:
        """End a training run's evaluation: play the trained model with its fallback, then the expert."""
        if self._job.spec.evaluation.fallback is not None:
            self.play("trained", trained, with_fallback=True)
        if "expert" in self._policies:
            self.play("expert", scripted_policy("expert", self._job.rollout_runner.task, self._job.spec.seed))
        self.require_scored_episode()

    def require_scored_episode(self) -> None:
        """Raise RollboardError if no episode was scored.

        A server that is known to send no rewards is excused if turns were played, since episodes to read are
        all that can be had from it.
        """
        is_excused = self._has_turns and self._job.rollout_runner.task.sends_no_rewards
        if len(self._unscored_causes) == self._done and not is_excused:
            cause = self._unscored_causes[-1]
            raise RollboardError(f"None of the {self._done} held-out episodes was scored. {cause}")

    def report_progress(self, detail: str) -> None:
        self._job.reporter.progress("evaluating", detail, self._done, self._total)

    def play(self, name: str, policy: Policy, with_fallback: bool = False) -> None:
        """Play `policy` on every scenario, `evaluation.samples` times, and report the episodes under `name`.

        Pass a local model as its greedy policy: it samples here if the settings say so. A training run then
        plays it greedily too, under a name of its own. A fallback's help is never credited to the policy
        alone, so that pair also has its own name.
        """
        rollout_runner, fallback = self._job.rollout_runner, self._job.spec.evaluation.fallback
        if with_fallback and fallback is not None and isinstance(rollout_runner, EnvRolloutRunner):
            name = f"{name}+{FALLBACK}"
            rollout_runner = replace(rollout_runner, fallback=_load_scripted_policy(self._job, fallback))
        settings = self._job.spec.evaluation
        if not (settings.effective_temperature and _is_local_model(policy)):
            self._play_cases(rollout_runner, name, policy, settings.samples)
            return
        from rollboard.backend.training.jobs.models import sampled_policy

        self._play_cases(rollout_runner, name, sampled_policy(self._job, policy), settings.samples)
        if self._adds_greedy and not with_fallback:
            self._play_cases(rollout_runner, name + GREEDY_SUFFIX, policy, 1)

    def _play_cases(self, rollout_runner: RolloutRunner, name: str, policy: Policy, samples: int) -> None:
        cases, played = len(self._scenarios), []
        # A case's samples share a batch, which is what gives them one first state and different seeds.
        width = max(1, _EPISODES_PER_REPORT // samples)
        for start in range(0, cases, width):
            self.report_progress(f"Evaluating {name}: {start} of {cases} held-out cases")
            batch = [each for each in self._scenarios[start : start + width] for _ in range(samples)]
            episodes = self._play_batch(rollout_runner, name, policy, batch)
            records = [PlayedEpisode(episode=each) for each in episodes]
            self._job.reporter.episodes("held_out", name, self._step, records)
            self._done += len(episodes)
            self._unscored_causes += [episode.error for episode in episodes if episode.error]
            self._has_turns |= any(each.stop_reason == "grader_error" and each.turns for each in episodes)
            played += episodes
        self.report_progress(f"Evaluated {name}")
        scored = sum(each.outcome != "unscored" for each in played)
        success = formatting.percent(success_rate(each.success for each in played))
        unit = "cases" if samples == 1 else "episodes"
        logger.info("%s: %d of %d held-out %s scored, success %s", name, scored, len(played), unit, success)

    def _play_batch(
        self, rollout_runner: RolloutRunner, name: str, policy: Policy, scenarios: Sequence[Scenario]
    ) -> list[Episode]:
        """Play one batch.

        An evaluation job on an endpoint also reports curves. It has no steps, so they count batches.
        """
        if self._job.spec.kind == "train" or self._job.spec.server is None:
            return rollout_runner.play(policy, scenarios)
        rollout_runner.watch.step = self._batches = self._batches + 1
        episodes = rollout_runner.play(policy, scenarios)
        rewards = [each.reward for each in episodes if each.reward is not None]
        metrics = {"episodes/unscored": float(len(episodes) - len(rewards))}
        metrics |= {f"held_out/{name}/reward": fmean(rewards)} if rewards else {}
        self._job.reporter.metrics(self._batches, metrics | rollout_runner.take_metrics())
        return episodes


def planned_policies(job: Job, models: Sequence[str]) -> list[str]:
    """Return the name of every policy that a training run evaluates."""
    with_fallback = [f"trained+{FALLBACK}"] if job.spec.evaluation.fallback else []
    return [*models, *with_fallback, *(["expert"] if job.rollout_runner.task.expert else [])]


def evaluate(job: Job) -> None:
    """Run an evaluation job: play each policy that the spec lists."""
    names = job.spec.evaluation.policies
    evaluation = HeldOutEvaluation(job, 0, names)
    facts: JsonObject = {}
    for name in names:
        if name in SCRIPTED_POLICIES:
            evaluation.play(name, _load_scripted_policy(job, name))
        elif name == "base" or name in job.sources:
            _play_model(job, evaluation, name, facts)
        elif is_server(name):
            key = secret_from_variable("evaluation.api_key_variable", job.spec.evaluation.api_key_variable)
            temperature = job.spec.evaluation.effective_temperature
            server = ServerPolicy(name, key, job.spec.sampling, temperature=temperature, seed=job.spec.seed)
            evaluation.play(name, server, with_fallback=True)
        else:
            evaluation.play(name, _load_scripted_policy(job, name), with_fallback=True)
    evaluation.require_scored_episode()


def _is_local_model(policy: Policy) -> TypeGuard["ModelPolicy"]:
    return hasattr(policy, "greedy")  # `isinstance` would load torch for scripts and servers too.


def _load_scripted_policy(job: Job, name: str) -> Policy:
    if name in SCRIPTED_POLICIES:
        return scripted_policy(name, job.rollout_runner.task, job.spec.seed)
    return load_policy(job.home, name, job.spec)


def _play_model(job: Job, evaluation: HeldOutEvaluation, name: str, facts: JsonObject) -> None:
    """Load a model and play it. It is freed on return, so only one is in memory at a time."""
    evaluation.report_progress(f"Loading {name}")
    from rollboard.backend.training.jobs.models import greedy_policy, model_facts, open_model

    model = open_model(
        job, job.spec.model if name == "base" else name, lambda detail, *_: evaluation.report_progress(detail)
    )
    facts[name] = model_facts(model)
    job.reporter.provenance({"policies": facts})
    evaluation.play(name, greedy_policy(job, model), with_fallback=True)
