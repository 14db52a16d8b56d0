"""TRL's GRPOTrainer, with its loss, optimiser and checkpoints, on a batch that we build."""

import copy
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import add_fused_lm_head, pad, use_adapter

from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Reply, Scenario
from rollboard.backend.training.distributed import SINGLE_PROCESS, WithinOneProcess, World
from rollboard.backend.training.models.adapters import restore_weights, trainable_weights, write_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ReadAhead
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.scoring import TokenScores, micro_batches, scores_with_gradients
from rollboard.backend.training.order import scenarios_by_step
from rollboard.backend.training.reference import Reference, copying_adapter
from rollboard.backend.training.rollouts import Rollouts
from rollboard.backend.training.vllm_sampler import VllmEngine, starting_vllm

Collect = Callable[[Sequence[Scenario], int, ReadAhead, PrefixCache], Rollouts]
Batch = dict[str, torch.Tensor]
# These divide by the whole step's tokens themselves.
_WHOLE_STEP_LOSSES = ("dapo", "cispo", "vespo")
_MEMORIES = "reference.pt"


class _Part(NamedTuple):
    """A micro-batch's part in its step."""

    loss: float
    tokens: int
    share: float


def _rewards_come_from_episodes(**_: Any) -> list[float]:
    raise AssertionError("TRL requires a reward function, but this trainer never calls it")


class EpisodeTrainer(GRPOTrainer):  # type: ignore[misc]
    """`collect` plays a step's episodes. KL is against the weights as they are given."""

    def __init__(
        self,
        model: LoadedModel,
        config: GRPOConfig,
        scenarios: Sequence[Scenario],
        collect: Collect,
        world: World = SINGLE_PROCESS,
    ) -> None:
        # TRL only counts these, to know an epoch. It takes each process to have a whole batch of its own.
        rows = {"prompt": [scenario.name for scenario in scenarios] * world.size}
        beta, reference = config.beta, None
        if beta != 0 and not model.has_adapter:
            reference = copy.deepcopy(model.network).requires_grad_(False).eval()
            config = copy.copy(config)
            config.beta = 0.0  # Or TRL would load a reference by the model's name, without the warm start.
        in_float32 = [(weight, weight.data) for weight in trainable_weights(model)]
        with (
            starting_vllm(model) if config.use_vllm else nullcontext(),
            copying_adapter(model.network) if model.has_adapter else nullcontext(),
        ):
            super().__init__(
                model=model.network,
                args=config,
                reward_funcs=_rewards_come_from_episodes,
                train_dataset=Dataset.from_dict(rows),
                processing_class=model.tokenizer,
            )
        # On a 4-bit base TRL rounds the adapter to bf16, in which small updates would be lost.
        for weight, data in in_float32:
            weight.data = data
        if reference is not None:
            add_fused_lm_head(reference, temperature=self.temperature)
            self.ref_model, self.beta, config.beta = reference, beta, beta
        self.remove_callback(PrinterCallback)
        self._router_weight: float = self.router_aux_loss_coef
        self._loaded, self._scenarios, self._collect, self._world = model, scenarios, collect, world
        per_step = config.per_device_train_batch_size // config.num_generations
        self._order = enumerate(
            scenarios_by_step(len(scenarios), per_step, config.seed, self.shuffle_dataset)
        )
        model.engine = self._vllm = VllmEngine(self.vllm_generation) if config.use_vllm else None
        self._scores: TokenScores | None = None
        self._reference = None
        if beta != 0 and model.shares_prefixes:
            frozen = model if reference is None else replace(model, network=reference)
            self._reference = Reference(frozen, self.temperature, self._reference_selected)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        started = time.perf_counter()
        model.train()
        chosen = next(places for done, places in self._order if done == self.state.global_step)
        scenarios = [self._scenarios[place] for place in chosen]
        if self._vllm is not None:
            self._vllm.begin_step()
        read_ahead = self._reference.read if self._reference else lambda _: None
        cache = PrefixCache(self._loaded, for_training=True)
        rollouts = self._collect(scenarios, self.state.global_step + 1, read_ahead, cache)
        loss = self._accumulate_gradients(rollouts, cache)
        self.state.num_input_tokens_seen += sum(
            len(reply.prompt_ids) + len(reply.token_ids) for reply in rollouts.replies
        )
        totals = {"num_tokens": self.state.num_input_tokens_seen, "step_time": time.perf_counter() - started}
        for name, value in {**rollouts.metrics, **totals}.items():
            self._metrics["train"][name] = [value]
        return loss

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """A checkpoint's weights, without the reference adapter and without needing the network."""
        write_weights(self._loaded, Path(output_dir))

    def save_last_step(self) -> None:
        """A whole checkpoint, after a step was broken off before it had any gradient."""
        self._save_checkpoint(self.model, None)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        # Only a CPU repeats its rounding, so only there is the reference's memory worth its size.
        memory = self._reference.memory() if self._reference and self._loaded.device == "cpu" else None
        memories = self._world.gather(memory)
        if not self._world.is_main_process or checkpoints.is_whole(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)
        if not self.args.save_only_model:
            checkpoints.resume_folder(folder).mkdir(parents=True)
            torch.save(memories, checkpoints.resume_folder(folder) / _MEMORIES)
        super()._save_checkpoint(model, trial)

    def _load_from_checkpoint(self, folder: str, model: Any = None) -> None:
        restore_weights(self._loaded, Path(folder))
        memories = torch.load(checkpoints.resume_folder(Path(folder)) / _MEMORIES, weights_only=True)
        if self._reference and self._loaded.device == "cpu" and (memory := memories[self._world.rank]):
            self._reference.restore(memory)

    def store_flos(self) -> None:
        """Saving calls this, and it would wait for the other processes, which do not save."""

    def _load_rng_state(self, checkpoint: str) -> None:
        """Each step is seeded by its number."""

    def _accumulate_gradients(self, rollouts: Rollouts, cache: PrefixCache) -> torch.Tensor:
        # A reply that stops at a complete action has no end token either, but it was not cut off.
        kept = [
            index
            for index, reply in enumerate(rollouts.replies)
            if not (self.mask_truncated_completions and reply.finish_reason == "length")
        ]
        own = [index for index in kept if self._world.owns(rollouts.groups[index])]
        all_tokens = sum(len(rollouts.replies[index].token_ids) for index in kept)
        replies, advantages = [rollouts.replies[i] for i in own], [rollouts.advantages[i] for i in own]
        if self._reference and not own:
            self._reference.finish_step([])
        batches = self._batches(replies, advantages, all_tokens, cache) if own else []
        parts = [self._learn_from(batch, all_tokens, len(rollouts.replies)) for batch in batches]
        weights = trainable_weights(self._loaded)
        if kept:
            parts = self._join_metrics(parts)
            self._world.sum_gradients(weights)
        elif self.accelerator.scaler is not None:
            # Nothing to learn. fp16's scaler needs a gradient to look at, and skips a step that has a NaN.
            self.accelerator.backward(weights[0].sum() * torch.nan)
        return torch.tensor(
            sum(each.loss for each in parts), dtype=torch.float32, device=self.accelerator.device
        )

    def _learn_from(self, batch: Batch, all_tokens: int, all_replies: int) -> _Part:
        tokens = int(batch["completion_mask"].sum())
        if self.loss_type in _WHOLE_STEP_LOSSES:
            share = 1.0
        elif self.loss_type == "bnpo":
            share = tokens / all_tokens
        else:
            share = len(batch["advantages"]) / all_replies
        # The entropy bonus and the experts' balance are means over tokens, whatever the loss is a mean over.
        self.entropy_coef = self.args.entropy_coef * (tokens / all_tokens) / share
        self.router_aux_loss_coef: float = self._router_weight * (tokens / all_tokens) / share
        with self.compute_loss_context_manager(), self._within_this_process():
            loss = self.compute_loss(self.model, batch) * share
        self.accelerator.backward(loss)
        return _Part(loss.item(), tokens, share)

    @contextmanager
    def _within_this_process(self) -> Iterator[None]:
        accelerator: Any = self.accelerator
        self.accelerator: Any = WithinOneProcess(accelerator)
        try:
            yield
        finally:
            self.accelerator = accelerator

    def _join_metrics(self, own: list[_Part]) -> list[_Part]:
        """TRL would average these over micro-batches as if they were one size. Returns the team's parts."""
        metrics = self._metrics["train"]
        gathered, parts = self._world.gather((own, dict(metrics))), []
        metrics.clear()
        for theirs, by_name in gathered:
            parts += theirs
            for name, values in by_name.items():
                metrics[name] += values
        for name in {"kl", "entropy", "aux_loss"} & metrics.keys():
            metrics[name] = [fmean(metrics[name], [each.tokens for each in parts])]
        if self.args.entropy_coef:
            shares = [each.share for each in parts]
            metrics["policy_loss"] = [fmean(metrics["policy_loss"], shares) * sum(shares)]
            metrics["entropy_coef"] = [self.args.entropy_coef]
        return parts

    def _batches(
        self, replies: list[Reply], advantages: list[float], all_tokens: int, cache: PrefixCache
    ) -> Iterator[Batch]:
        """Each is to be trained on before the next is asked for."""
        parts = micro_batches(self._loaded, replies)
        batches = (
            self._build_batch([replies[i] for i in part], [advantages[i] for i in part], all_tokens)
            for part in parts
        )
        if not self._loaded.shares_prefixes:
            yield from map(self._with_plain_reference, batches)
            return
        known = self._reference.finish_step(replies) if self._reference else None
        split, trains_entropy = [[replies[i] for i in part] for part in parts], self.args.entropy_coef != 0
        scored = scores_with_gradients(self._loaded, split, self.temperature, trains_entropy, cache)
        for self._scores, part, batch in zip(scored, parts, batches, strict=True):
            if known is not None:
                padded = pad([known[i] for i in part], 0.0, "right")
                batch["ref_per_token_logps"] = padded.to(self.accelerator.device)
            yield batch
        self._scores = None

    def _build_batch(self, replies: list[Reply], advantages: list[float], all_tokens: int) -> Batch:
        device = self.accelerator.device
        batch = {
            "advantages": torch.tensor(advantages, device=device),
            "num_items_in_batch": torch.tensor(float(all_tokens), device=device),
        }
        for name, side, rows in (
            ("prompt", "left", [torch.tensor(reply.prompt_ids) for reply in replies]),
            ("completion", "right", [torch.tensor(reply.token_ids) for reply in replies]),
        ):
            batch[f"{name}_ids"] = pad(rows, self._loaded.tokenizer.pad_token_id, side).to(device)
            batch[f"{name}_mask"] = pad([torch.ones_like(row) for row in rows], 0, side).to(device)
        if self._vllm is not None:
            sampled = [torch.tensor(self._vllm.log_probs(reply)) for reply in replies]
            batch["sampling_per_token_logps"] = pad(sampled, 0.0, "right").to(device)
        return batch

    def _with_plain_reference(self, batch: Batch) -> Batch:
        if self.beta == 0:
            return batch
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        network = self.model if self.ref_model is None else self.ref_model
        with torch.no_grad(), self._reference_selected():
            scores = super()._get_per_token_logps_and_entropies(
                network, ids, mask, batch["completion_ids"].size(1)
            )
        return {**batch, "ref_per_token_logps": scores[0]}

    def _reference_selected(self) -> AbstractContextManager[object]:
        """TRL keeps a frozen copy of the adapter that it was given under the name "ref"."""
        return use_adapter(self._loaded.network, "ref") if self.ref_model is None else nullcontext()

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        """Where prefixes are shared, `_batches` has computed them already."""
        if (scores := self._scores) is None:
            stock = super()._get_per_token_logps_and_entropies
            return stock(model, input_ids, attention_mask, logits_to_keep, **kwargs)  # type: ignore[no-any-return]
        scored = attention_mask[:, -logits_to_keep:].bool()
        blank = scores.log_probs.new_zeros(scored.shape)
        return (
            blank.masked_scatter(scored, scores.log_probs),
            blank.masked_scatter(scored, scores.entropies),
            None,
        )
