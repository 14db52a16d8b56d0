"""Train a run's model with AReaL, on the episodes of a CAMEL agent. This runs in AReaL's interpreter."""

import inspect
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollboard.backend.training.engines import areal_worker
from rollboard.backend.training.engines.areal_config import areal_settings
from rollboard.backend.training.engines.job_client import JobClient, Plan, run_plan

_WORKFLOW = "rollboard.backend.training.engines.areal_agent.CamelWorkflow"
_START_SECONDS = 600.0  # AReaL's own limits are shorter than an import of torch on a busy machine.
# AReaL's reward curves would be of advantages. The job draws the real ones.
_METRICS = {
    "ppo_actor/update/actor_loss/avg": "loss",
    "ppo_actor/update/grad_norm": "grad_norm",
    "ppo_actor/update/lr": "learning_rate",
    "ppo_actor/update/entropy/avg": "entropy",
    "ppo_actor/update/clip_ratio/avg": "clip_ratio/region_mean",
    "ppo_actor/update/behave_imp_weight/avg": "sampling/importance_sampling_ratio/mean",
    "ppo_actor/advantages/max": "advantages/max",
}


class _Stop(Exception):
    """The only way out of AReaL's loop before its last step."""


def train(plan: Plan, job: JobClient) -> None:
    _refuse_early(plan)
    areal_worker.keep_to_loopback()
    from areal.api.cli_args import GRPOConfig, load_expr_config
    from datasets import Dataset

    folder = Path("areal").absolute()
    (folder / "names").mkdir(parents=True, exist_ok=True)
    (file := folder / "config.yaml").write_text(json.dumps(areal_settings(plan, folder), indent=2))
    config, _ = load_expr_config(["--config", str(file)], GRPOConfig)
    cases = Dataset.from_dict({"case": list(range(len(plan["prompts"])))})
    with _make_trainer(config, cases) as trainer, suppress(_Stop):
        _report_steps(trainer, job, folder)
        trainer.train(workflow=_WORKFLOW, workflow_kwargs={"plan_file": sys.argv[1]})


def _refuse_early(plan: Plan) -> None:
    """Raise ValueError where AReaL would start all of its workers, and then fail without saying why."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

    if not all(each.isdigit() for each in os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        raise ValueError("AReaL takes GPUs by number. Give numbers in the runner's gpus, and not UUIDs.")
    config = AutoConfig.from_pretrained(plan["model"])
    # It treats Qwen's models one by one, and gives any other a mask for each kind of layer.
    source = inspect.getsource(sys.modules[MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__module__])
    if not (config.model_type.startswith("qwen") or "causal_mask_mapping" in source):
        raise ValueError(
            f"AReaL passes attention masks in a form that {config.model_type} models do not take. "
            "Choose a Qwen model, or use the engine trl."
        )


def _make_trainer(config: Any, cases: Any) -> Any:
    from areal import PPOTrainer
    from areal.infra.scheduler.local import LocalScheduler

    class Scheduler(LocalScheduler):  # type: ignore[misc]
        def fork_workers(self, role: str, target_role: str, command: str | None = None) -> Any:
            return super().fork_workers(role, target_role, command or areal_worker.MODULE)

        async def _wait_for_fork_ready(self, session: Any, host: str, port: int) -> Any:
            return await super()._wait_for_fork_ready(session, host, port, timeout=_START_SECONDS)

    class Trainer(PPOTrainer):  # type: ignore[misc]
        def _init_scheduler(self) -> Any:
            return Scheduler(exp_config=self.config, startup_timeout=_START_SECONDS)

    return Trainer(config, cases)


def _report_steps(trainer: Any, job: JobClient, folder: Path) -> None:
    """Take the place of AReaL's logger, which gets each step's metrics while sampling is paused."""
    from areal.api import SaveLoadMeta

    def commit(_epoch: int, _step_in_epoch: int, global_step: int, stats: dict[str, float]) -> None:
        step = global_step + 1
        metrics = {ours: float(stats[theirs]) for theirs, ours in _METRICS.items() if theirs in stats}
        should_save, should_stop = job.end_step(step, metrics)
        if should_save:
            saved = folder / f"step-{step}"
            trainer.actor.save(
                SaveLoadMeta(str(saved), weight_format="hf", with_optim=False, tokenizer=None, processor=None)
            )
            job.hand_over(step, saved)
        if should_stop:
            raise _Stop

    trainer.stats_logger.commit = commit


if __name__ == "__main__":
    run_plan(train)
