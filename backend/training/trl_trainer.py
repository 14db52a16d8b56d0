"""TRL's `GRPOTrainer`, opened up so that our own loop can call its parts.

Every private hook of TRL and transformers that training uses is in this file. tests/parity holds them to
stock TRL's update, and pyproject.toml holds both libraries to one minor version.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers.trainer_utils import align_special_tokens
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import use_adapter

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.adapters import trainable_weights, write_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.scoring import TokenScores, plain_scores
from rollboard.backend.training.vllm_sampler import starting_vllm

Batch = dict[str, torch.Tensor]
# PEFT initialises these by changing the base's weights.
_INITS_THAT_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class TrlTrainer(GRPOTrainer):  # type: ignore[misc]
    """Gives the `Learner` TRL's loss, optimiser and checkpoints. Its own `train()` is never called."""

    def __init__(self, model: LoadedModel, config: GRPOConfig, corrects_for_sampler: bool = False) -> None:
        beta, reference = config.beta, None
        if beta != 0 and not model.has_adapter:
            reference = copy.deepcopy(model.network).requires_grad_(False).eval()
            config = copy.copy(config)
            config.beta = 0.0  # Or TRL would load a reference by the model's name, without the warm start.
        in_float32 = [(weight, weight.data) for weight in trainable_weights(model)]
        with (
            starting_vllm(model) if config.use_vllm else nullcontext(),
            _exact_reference_adapter(model.network) if model.has_adapter else nullcontext(),
        ):
            # TRL insists on a reward function and a dataset, which only its own loop would use.
            unused = {"reward_funcs": _no_reward, "train_dataset": Dataset.from_dict({"prompt": [""]})}
            super().__init__(model=model.network, args=config, processing_class=model.tokenizer, **unused)
        # On a 4-bit base TRL rounds the adapter to bf16, in which small updates would be lost.
        for weight, data in in_float32:
            weight.data = data
        if reference is not None:
            self.ref_model, self.beta, config.beta = reference, beta, beta
        # From here on only the loss reads this: it then corrects for the sampler's probabilities.
        self.use_vllm = config.use_vllm or corrects_for_sampler
        self._loaded = model
        self._router_weight: float = self.router_aux_loss_coef
        self._scores: TokenScores | None = None

    def prepare(self, steps_per_epoch: int, checkpoint: Path | None) -> None:
        """Do what `train()` does before its first step: build or load the optimiser, schedule and state."""
        steps, folder = self.args.max_steps, checkpoint and str(checkpoint)
        self.accelerator.free_memory()  # What the warm start has left.
        align_special_tokens(self.model, self.processing_class)
        self._init_training_state(steps, steps_per_epoch, math.ceil(steps / steps_per_epoch), folder, None)
        self._prepare_for_training(steps, None, folder)
        self.current_gradient_accumulation_steps = 1
        self.model.zero_grad()

    def micro_batch_loss(
        self, batch: Batch, scores: TokenScores | None, share: float, token_share: float
    ) -> tuple[torch.Tensor, dict[str, float]]:
        """Return TRL's loss on one micro-batch, times its `share` of the step, and TRL's metrics for it.

        `scores` stand in for TRL's forward pass. `token_share` is its part of the step's tokens.
        """
        # The entropy bonus and the experts' balance are means over tokens, whatever the loss is a mean over.
        self.entropy_coef = self.args.entropy_coef * token_share / share
        self.router_aux_loss_coef: float = self._router_weight * token_share / share
        accelerator: Any = self.accelerator
        self.accelerator: Any = _LocalAccelerator(accelerator)
        self._scores = scores
        try:
            with self.compute_loss_context_manager():
                loss = self.compute_loss(self.model, batch) * share
        finally:
            self.accelerator, self._scores = accelerator, None
        metrics = {name: fmean(values) for name, values in self._metrics["train"].items()}
        self._metrics["train"].clear()
        return loss, metrics

    def optimizer_step(self, ends_step: bool = True) -> dict[str, float]:
        """Clip the gradients and apply them. At the end of a step, move the schedule on."""
        norm = self.accelerator.clip_grad_norm_(self.model.parameters(), self.args.max_grad_norm)
        self.optimizer.step()
        metrics = {"grad_norm": float(norm), "learning_rate": self._get_learning_rate()}
        if ends_step and not self.accelerator.optimizer_step_was_skipped:
            self.lr_scheduler.step()
        self.model.zero_grad()
        self.state.global_step += ends_step
        return metrics

    def using_reference(self) -> AbstractContextManager[object]:
        """Switch the model to its reference adapter: TRL's frozen copy, "ref", of the one it was given."""
        return use_adapter(self._loaded.network, "ref") if self.ref_model is None else nullcontext()

    def score_if_constrained(self, replies: list[Reply]) -> TokenScores | None:
        """Score constrained replies by a plain forward pass. Any others are left to TRL's loss."""
        if not any(reply.token_masks for reply in replies):
            return None
        return plain_scores(self._loaded, replies, self.temperature, self.aux_loss_enabled)

    def save_checkpoint(self) -> None:
        self._save_checkpoint(self.model, None)

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """Write a checkpoint's weights, without the reference adapter and without asking the Hub."""
        write_weights(self._loaded, Path(output_dir))

    def store_flos(self) -> None:
        """Do nothing. Saving calls this, and it would wait for the other ranks, which do not save."""

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        **kwargs: Any,
    ) -> Any:
        if self._scores is None:
            stock = super()._get_per_token_logps_and_entropies
            return stock(model, input_ids, attention_mask, logits_to_keep, **kwargs)
        log_probs, entropies, aux_loss = self._scores
        scored = attention_mask[:, -logits_to_keep:].bool()
        blank = log_probs.new_zeros(scored.shape)
        return blank.masked_scatter(scored, log_probs), blank.masked_scatter(scored, entropies), aux_loss


class _LocalAccelerator:
    """Stands in for the accelerator in TRL's loss, which would wait for all ranks in every micro-batch."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._accelerator, name)

    def gather(self, value: Any, **_: Any) -> Any:
        return value

    reduce = gather_for_metrics = gather


def _no_reward(**_: Any) -> list[float]:
    raise AssertionError("Rewards come from graded episodes, so TRL never calls this")


@contextmanager
def _exact_reference_adapter(network: Any) -> Iterator[None]:
    """Make the adapter "ref", which TRL adds as the trainer is built, a true copy of the given one."""
    config = network.peft_config["default"]
    init = getattr(config, "init_lora_weights", None)
    if changes_the_base := str(init).lower().startswith(_INITS_THAT_CHANGE_THE_BASE):
        config.init_lora_weights = True  # Or the base would be changed a second time.
    try:
        yield
    finally:
        if changes_the_base:
            config.init_lora_weights = init
    # TRL copies only names that go on after the adapter's. An embedding's end in it.
    weights = dict(network.named_parameters())
    for name, weight in weights.items():
        if name.endswith(".ref"):
            weight.data = weights[f"{name.removesuffix('.ref')}.default"].data.clone()
