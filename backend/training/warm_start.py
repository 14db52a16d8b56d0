"""Supervised steps on a scripted policy's episodes, before GRPO."""

import math
import random
from collections.abc import Iterator, Sequence

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Reply, Turn
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import FunctionPolicy, Policy
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.policies.scripted import get_random_reply, scripted_policy
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.scoring import log_probs_with_gradients


def warm_start(model: LoadedModel, rollout_runner: RolloutRunner, spec: RunSpec) -> Iterator[float]:
    """Train the model to imitate the expert, or random legal actions, and yield each step's loss."""
    parameters = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
    optimizer = build_optimizer(parameters, spec)
    # Falling to 0, or the last batch's luck would leave the model favouring one action.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, spec.warm_start.steps)
    scaler = torch.amp.GradScaler(model.device, enabled=model.hardware.precision == "fp16")
    model.network.train()
    for step in range(spec.warm_start.steps):
        seed = derive_seed(spec.seed, "warm start", step)
        torch.manual_seed(seed)
        replies = [_tokenize(model, turn) for turn in _demonstrations(rollout_runner, spec, seed)]
        tokens = sum(len(reply.token_ids) for reply in replies)
        total = 0.0
        for log_probs in log_probs_with_gradients(model, replies):
            loss = -log_probs.sum() / tokens
            scaler.scale(loss).backward()
            total += loss.item()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, spec.grpo.max_grad_norm)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        yield total


def _demonstrations(rollout_runner: RolloutRunner, spec: RunSpec, seed: int) -> list[Turn]:
    """Play the teacher on training scenarios, and return one step's turns to imitate."""
    rng, train, size = random.Random(seed), rollout_runner.task.train, spec.grpo.group_size
    wanted = spec.warm_start.examples_per_step or spec.grpo.prompts_per_step * size
    is_expert = spec.warm_start.source == "expert"
    rollouts = 1 if is_expert else size  # An expert would only repeat itself.
    scenarios = rng.sample(train, min(len(train), math.ceil(wanted / rollouts)))
    teacher = _teacher(rollout_runner.task, spec.warm_start.source, derive_seed(seed, "teacher"))
    episodes = rollout_runner.play(teacher, [each for each in scenarios for _ in range(rollouts)])
    rollout_runner.watch.require_server()
    # An accepted random move shows the format, whatever became of its episode. An expert's must have worked.
    usable = [each for each in episodes if not (is_expert and each.success is False)]
    turns = [turn for episode in usable for turn in episode.accepted_turns]
    if not turns:
        first = episodes[0]
        cause = first.error or first.turns[-1].invalid_reason or "The expert solved none of its episodes."
        advice = "List legal ones in definition.actions, or set" if spec.definition else "Set"
        raise RollboardError(
            f"The warm start has no accepted action to learn from. {cause} "
            f"{advice} warm_start.source to none."
        )
    return turns if len(turns) <= wanted else rng.sample(turns, wanted)


def _teacher(task: Task, source: str, seed: int) -> Policy:
    if source == "expert":
        return scripted_policy(source, task, seed)
    rng = random.Random(seed)
    return FunctionPolicy(lambda request: get_random_reply(task)(request.observation, rng))


def _tokenize(model: LoadedModel, turn: Turn) -> Reply:
    # The end token teaches the adapter to stop when it is used outside Rollboard.
    ids = [*model.tokenizer.encode(turn.reply.text, add_special_tokens=False), model.end_of_turn_id]
    prompt = prompt_ids(model.tokenizer, turn.prompt)
    if problem := model.context_problem(len(prompt), len(ids)):
        raise RollboardError(problem)
    return Reply(text=turn.reply.text, prompt_ids=prompt, token_ids=ids)


def build_optimizer(parameters: Sequence[torch.Tensor], spec: RunSpec) -> torch.optim.Optimizer:
    """Build AdamW, with its state held as `compute.optimizer` says. TRL builds GRPO's optimiser."""
    rate, name = spec.warm_start.learning_rate, spec.compute.optimizer
    if name == "adamw":
        return torch.optim.AdamW(parameters, lr=rate, weight_decay=0.0)
    from bitsandbytes.optim.adamw import AdamW8bit, PagedAdamW8bit

    kind = PagedAdamW8bit if name == "paged_adamw_8bit" else AdamW8bit
    return kind(parameters, lr=rate, weight_decay=0.0)
