"""Supervised steps on a scripted policy's episodes, before GRPO."""

import random
from collections.abc import Iterator

import torch

from rollboard.backend.episodes import Reply, Turn
from rollboard.backend.errors import RollboardError
from rollboard.backend.models.loading import LoadedModel, prompt_ids
from rollboard.backend.models.scoring import micro_batches, reply_log_probs
from rollboard.backend.play import Arena
from rollboard.backend.policies.scripted import FunctionPolicy, random_writer, scripted_policy
from rollboard.backend.seeds import derive_seed
from rollboard.backend.spec import RunSpec
from rollboard.backend.tasks.base import Task


def warm_start(model: LoadedModel, arena: Arena, spec: RunSpec) -> Iterator[float]:
    """Train the adapter, yielding each step's loss."""
    parameters = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=spec.warm_start.learning_rate, weight_decay=0.0)
    # Falling to 0, or the last batch's luck would leave the model favouring one action.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, spec.warm_start.steps)
    scaler = torch.amp.GradScaler(model.device, enabled=model.hardware.precision == "fp16")
    model.network.train()
    for step in range(spec.warm_start.steps):
        seed = derive_seed(spec.seed, "warm start", step)
        torch.manual_seed(seed)
        replies = [_tokenized(model, turn) for turn in _demonstrations(arena, spec, seed)]
        tokens = sum(len(reply.token_ids) for reply in replies)
        total = 0.0
        for part in micro_batches(model, replies):
            loss = -reply_log_probs(model, replies[part]).sum() / tokens
            scaler.scale(loss).backward()
            total += loss.item()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, spec.grpo.max_grad_norm)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        yield total


def _demonstrations(arena: Arena, spec: RunSpec, seed: int) -> list[Turn]:
    """At most as many turns as a GRPO step has episodes, played on training scenarios only."""
    rng = random.Random(seed)
    scenarios = rng.sample(arena.task.train, spec.grpo.prompts_per_step)
    teacher = _teacher(arena.task, spec.warm_start.source, derive_seed(seed, "teacher"))
    episodes = arena.play(teacher, [each for each in scenarios for _ in range(spec.grpo.group_size)])
    arena.watch.require_server()
    # A move that the server accepted shows the format, whatever became of its episode.
    turns = [turn for episode in episodes for turn in episode.turns if turn.observation is not None]
    if not turns:
        cause = episodes[0].error or episodes[0].turns[-1].invalid_reason
        raise RollboardError(
            f"The warm start has no accepted action to learn from. {cause} "
            "List legal ones in definition.actions, or set warm_start.source to none."
        )
    return turns if len(turns) <= len(episodes) else rng.sample(turns, len(episodes))


def _teacher(task: Task, source: str, seed: int) -> FunctionPolicy:
    if source == "expert":
        return scripted_policy(source, task, seed)
    rng = random.Random(seed)
    return FunctionPolicy(lambda request: random_writer(task)(request.observation, rng))


def _tokenized(model: LoadedModel, turn: Turn) -> Reply:
    # The end token teaches the adapter to stop when it is used outside Rollboard.
    ids = [*model.tokenizer.encode(turn.reply.text, add_special_tokens=False), model.tokenizer.eos_token_id]
    prompt = prompt_ids(model.tokenizer, turn.prompt)
    if problem := model.context_problem(len(prompt), len(ids)):
        raise RollboardError(problem)
    return Reply(text=turn.reply.text, prompt_ids=prompt, token_ids=ids)
