"""Supervised steps before GRPO, on a teacher's episodes or on stored transcripts."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import torch

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Reply, Turn
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.training.models.chat_template import fit_reply, open_reasoning, prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import retry_in_smaller_passes
from rollboard.backend.training.models.scoring import log_probs_with_gradients
from rollboard.backend.training.transcripts import Transcript

# Returns a step's tokenized examples, given the most that are wanted and the step's seed.
Batches = Callable[[int, int], list[Reply]]


class TranscriptBatches:
    """`Batches` that go through the transcripts' examples again and again, in a new order each time.

    An example that does not fit the model's context is never cut. It is passed over, and counted.
    """

    def __init__(self, model: LoadedModel, transcripts: Sequence[Transcript], seed: int) -> None:
        self._examples = [(each.messages, index) for each in transcripts for index in each.replies]
        self._too_long: set[int] = set()
        self._replies = self._cycle(model, random.Random(derive_seed(seed, "transcripts")))

    def __call__(self, wanted: int, _seed: int) -> list[Reply]:
        return list(islice(self._replies, min(wanted, len(self._examples))))

    @property
    def too_long(self) -> int:
        """How many of the examples drawn so far did not fit."""
        return len(self._too_long)

    def _cycle(self, model: LoadedModel, rng: random.Random) -> Iterator[Reply]:
        while order := [each for each in range(len(self._examples)) if each not in self._too_long]:
            rng.shuffle(order)
            for number in order:
                messages, index = self._examples[number]
                turn = Turn(prompt=messages[:index], reply=Reply(text=messages[index]["content"]))
                try:
                    yield tokenize(model, turn)
                except RollboardError:
                    self._too_long.add(number)
        raise RollboardError(
            "warm_start.source: none of its examples fits the model's context. "
            "Shorten them, or choose a model with a longer one."
        )


def warm_start(model: LoadedModel, batches: Batches, spec: RunSpec) -> Iterator[tuple[float, int]]:
    """Train the model to imitate the examples, and yield each step's loss and number of examples."""
    wanted = spec.warm_start.examples_per_step or spec.grpo.prompts_per_step * spec.grpo.group_size
    parameters = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
    optimizer = build_optimizer(parameters, spec)
    # Falling to 0, or the last batch's luck would leave the model favouring one action.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, spec.warm_start.steps)
    scaler = torch.amp.GradScaler(model.device, enabled=model.hardware.precision == "fp16")
    model.network.train()
    for step in range(spec.warm_start.steps):
        seed = derive_seed(spec.seed, "warm start", step)
        torch.manual_seed(seed)
        replies = batches(wanted, seed)
        total = retry_in_smaller_passes(
            model, partial(_backward, model, replies, scaler), optimizer.zero_grad
        )
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, spec.grpo.max_grad_norm)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        yield total, len(replies)


def _backward(model: LoadedModel, replies: Sequence[Reply], scaler: torch.amp.GradScaler) -> float:
    tokens, total = sum(len(reply.token_ids) for reply in replies), 0.0
    for log_probs in log_probs_with_gradients(model, replies):
        loss = -log_probs.sum() / tokens
        scaler.scale(loss).backward()
        total += loss.item()
    return total


def tokenize(model: LoadedModel, turn: Turn) -> Reply:
    """Return a turn's reply with its token ids and its prompt's. Raises RollboardError if they do not fit."""
    prompt = prompt_ids(model.tokenizer, turn.prompt)
    parts = fit_reply(open_reasoning(model.tokenizer, prompt), turn.reply.text)
    # The end token teaches the adapter to stop when it is used outside Rollboard.
    ids = [*(token for part in parts for token in model.encode(part)), model.end_of_turn_id]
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
