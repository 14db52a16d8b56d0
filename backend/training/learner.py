"""The learner: replies with their advantages in, one update and its metrics out."""

import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from trl import GRPOConfig
from trl.trainer.utils import pad

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.advantages import WeightedCall
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.models.adapters import restore_weights, trainable_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import retry_in_smaller_passes
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Sampler
from rollboard.backend.training.models.scoring import TokenScores, micro_batches, scores_with_gradients
from rollboard.backend.training.reference import Reference
from rollboard.backend.training.trl_trainer import Batch, TrlTrainer
from rollboard.backend.training.vllm_sampler import TrlVllm, VllmSampler

# Of the losses that `grpo.loss_type` and `trl.loss_type` offer, these divide by the whole step's tokens.
_WHOLE_STEP_LOSSES = ("dapo", "cispo", "vespo")
_TOKEN_MEANS = ("kl", "entropy", "aux_loss", "sampling/frac_modified_importance_sampling_ratio")
_REFERENCE_FILE = "reference.pt"


class _MicroBatchResult(NamedTuple):
    loss: float
    tokens: int
    share: float  # Of the step's loss.
    metrics: dict[str, float]


class Learner:
    """Changes the weights. The loss, optimiser, schedule and checkpoint format are TRL's.

    It knows nothing of episodes or rewards: a step takes replies with their advantages, splits them into
    micro-batches by a token budget, and makes the update that TRL would make on them all at once.

    The KL reference is the model as it is passed in. So to resume, pass the model as it was when GRPO
    began, and `resume_from` loads the checkpoint over it.

    Replies may come from weights up to `max_staleness` steps old. Each token's loss is then weighed by how
    much likelier the present weights make it, as the config says for vLLM's replies.
    """

    def __init__(
        self,
        model: LoadedModel,
        config: GRPOConfig,
        steps_per_epoch: int,
        world: World = SINGLE_PROCESS,
        resume_from: Path | None = None,
        max_staleness: int = 0,
    ) -> None:
        self.model, self.config, self.world = model, config, world
        self.trainer = trainer = TrlTrainer(model, config, corrects_for_sampler=max_staleness > 0)
        self._steps_per_epoch, self._max_staleness = steps_per_epoch, max_staleness
        self._cache: PrefixCache | None = None
        self._reference: Reference | None = None
        if config.beta != 0:
            frozen = model if trainer.ref_model is None else replace(model, network=trainer.ref_model)
            self._reference = Reference(frozen, config.temperature, trainer.using_reference)
        if resume_from is not None:
            self._load_checkpoint(resume_from)
        trainer.prepare(steps_per_epoch, resume_from)

    @property
    def steps_done(self) -> int:
        """The number of steps so far, which is also the version of the policy."""
        return int(self.trainer.state.global_step)

    def sampler(self) -> Sampler:
        """Return a sampler of the current weights, which is good until the next step.

        An in-process sampler keeps its forward passes, and `step` reuses them for the loss.
        """
        if self.config.use_vllm:
            return VllmSampler(TrlVllm(self.trainer.vllm_generation), self.steps_done)
        self.model.network.train()
        self._cache = PrefixCache(self.model, for_training=True)
        config = self.config
        settings = SamplingSettings(temperature=config.temperature, top_p=config.top_p, top_k=config.top_k)
        return LocalSampler(self.model, Decoding(settings, greedy=False), self._cache, self.steps_done)

    def prefetch_reference(self, replies: Sequence[Reply]) -> None:
        """Score replies under the KL reference now, while their environments are still answering."""
        if self._reference is not None:
            self._reference.score(replies)

    def step(
        self, calls: Sequence[WeightedCall], replays: Sequence[Sequence[WeightedCall]] = ()
    ) -> dict[str, float]:
        """Make one step, and return its metrics under TRL's names.

        With no calls, only the schedule moves on. Every rank must be given all of the step's calls. Each of
        `replays` is one more update, which is weighted imitation and not policy gradient.
        """
        versions = {call.reply.policy_version for call in calls}
        if not versions <= {None, *range(self.steps_done - self._max_staleness, self.steps_done + 1)}:
            raise ValueError(
                f"Replies must be of these weights, or at most {self._max_staleness} steps older."
            )
        self.model.network.train()
        parts, results = [each for each in (calls, *replays) if each] or [calls], []
        for number, part in enumerate(parts, start=1):
            found = self._accumulate_gradients(part)
            self._cache = None
            results.append(found | self.trainer.optimizer_step(ends_step=number == len(parts)))
        metrics = {name: fmean(each[name] for each in results if name in each) for name in results[0]}
        calls = [call for part in parts for call in part]
        state = self.trainer.state
        state.epoch = self.steps_done / self._steps_per_epoch
        state.num_input_tokens_seen += sum(len(c.reply.prompt_ids) + len(c.reply.token_ids) for c in calls)
        if not calls:  # A loss and a gradient of 0 would look like measurements.
            del metrics["loss"], metrics["grad_norm"]
        return metrics | {"num_tokens": state.num_input_tokens_seen, "epoch": state.epoch}

    def log(self, metrics: dict[str, float]) -> None:
        """Add a step's metrics to the history that a checkpoint's `trainer_state.json` holds."""
        row = {name: None if math.isnan(value) else value for name, value in metrics.items()}
        self.trainer.state.log_history.append({**row, "step": self.steps_done})

    def save_checkpoint(self) -> None:
        """Write `checkpoint-STEP`, unless it is already complete. Every rank must call this."""
        folder = Path(self.config.output_dir, f"checkpoint-{self.steps_done}")
        reference = self._reference_to_save
        states = self.world.gather(reference.state_dict() if reference else None)
        if not self.world.is_main_process or checkpoints.is_complete(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)
        if not self.config.save_only_model:
            checkpoints.resume_folder(folder).mkdir(parents=True)
            torch.save(states, checkpoints.resume_folder(folder) / _REFERENCE_FILE)
        self.trainer.save_checkpoint()

    def _load_checkpoint(self, folder: Path) -> None:
        restore_weights(self.model, folder)
        states = torch.load(checkpoints.resume_folder(folder) / _REFERENCE_FILE, weights_only=True)
        if (reference := self._reference_to_save) and (state := states[self.world.rank]):
            reference.load_state_dict(state)

    @property
    def _reference_to_save(self) -> Reference | None:
        # Only a CPU repeats its rounding, so only there is the reference's cache worth its size.
        return self._reference if self.model.device == "cpu" else None

    def _accumulate_gradients(self, calls: Sequence[WeightedCall]) -> dict[str, float]:
        # A reply that stops at a complete action has no end token either, but it was not truncated.
        masks_truncated = self.config.mask_truncated_completions
        kept = [each for each in calls if not (masks_truncated and each.reply.finish_reason == "length")]
        kept = [each for each in kept if each.reply.sampled_positions]
        own = [each for each in kept if self.world.owns(each.group)]
        step_tokens = sum(len(each.reply.sampled_positions) for each in kept)
        if self._reference and not own:
            self._reference.finish_step([])

        def backward() -> list[_MicroBatchResult]:
            batches = self._micro_batches(own, step_tokens) if own else []
            return [self._backward(batch, scores, step_tokens, len(calls)) for batch, scores in batches]

        results = retry_in_smaller_passes(self.model, backward, self._discard_passes)
        weights, accelerator = trainable_weights(self.model), self.trainer.accelerator
        if accelerator.scaler is not None and not own:
            # fp16's scaler needs a gradient to look at on every rank, and skips a step that has a NaN.
            accelerator.backward(weights[0].sum() * (0.0 if kept else torch.nan))
        if not kept:
            return {"loss": 0.0}
        results = [each for of_rank in self.world.gather(results) for each in of_rank]
        self.world.sum_gradients(weights)
        return self._merge_metrics(results)

    def _discard_passes(self) -> None:
        self._cache = None
        self.model.network.zero_grad()

    def _micro_batches(
        self, calls: list[WeightedCall], step_tokens: int
    ) -> Iterator[tuple[Batch, TokenScores | None]]:
        """Yield each micro-batch, with its scores unless TRL is to compute them.

        Run each one's backward pass before asking for the next.
        """
        replies = [each.reply for each in calls]
        parts = micro_batches(self.model, replies)
        batches = (self._collate([calls[index] for index in part], step_tokens) for part in parts)
        split = [[replies[index] for index in part] for part in parts]
        reference_scores = self._reference.finish_step(replies) if self._reference else None
        temperature, trains_entropy = self.config.temperature, self.config.entropy_coef != 0
        scored: Iterator[TokenScores | None]
        if self.model.shares_prefixes:
            scored = scores_with_gradients(self.model, split, temperature, trains_entropy, self._cache)
        else:
            scored = map(self.trainer.score_if_constrained, split)
        for scores, part, batch in zip(scored, parts, batches, strict=True):
            if reference_scores is not None:
                padded = pad([reference_scores[index] for index in part], 0.0, "right")
                batch["ref_per_token_logps"] = padded.to(self.trainer.accelerator.device)
            yield batch, scores

    def _collate(self, calls: list[WeightedCall], step_tokens: int) -> Batch:
        """Build TRL's batch. Forced tokens are left out: where there are any, TRL is given the scores."""
        sampled_ids = [[c.reply.token_ids[index] for index in c.reply.sampled_positions] for c in calls]
        batch = {
            "advantages": torch.tensor([each.advantage for each in calls]),
            "num_items_in_batch": torch.tensor(float(step_tokens)),
        }
        for name, side, rows in (
            ("prompt", "left", [torch.tensor(each.reply.prompt_ids) for each in calls]),
            ("completion", "right", [torch.tensor(ids) for ids in sampled_ids]),
        ):
            batch[f"{name}_ids"] = pad(rows, self.model.tokenizer.pad_token_id, side)
            batch[f"{name}_mask"] = pad([torch.ones_like(row) for row in rows], 0, side)
        if self.config.use_vllm or self._max_staleness:
            # TRL leaves a token uncorrected where this is NaN, as it is for one that exploration gave.
            sampled = [torch.tensor(c.reply.log_probs)[c.reply.sampled_positions] for c in calls]
            batch["sampling_per_token_logps"] = pad(sampled, 0.0, "right")
        return {name: tensor.to(self.trainer.accelerator.device) for name, tensor in batch.items()}

    def _backward(
        self, batch: Batch, scores: TokenScores | None, step_tokens: int, step_calls: int
    ) -> _MicroBatchResult:
        tokens = int(batch["completion_mask"].sum())
        if self.config.loss_type in _WHOLE_STEP_LOSSES:
            share = 1.0
        elif self.config.loss_type == "bnpo":
            share = tokens / step_tokens
        else:
            share = len(batch["advantages"]) / step_calls
        loss, metrics = self.trainer.micro_batch_loss(batch, scores, share, tokens / step_tokens)
        self.trainer.accelerator.backward(loss)
        return _MicroBatchResult(loss.item(), tokens, share, metrics)

    def _merge_metrics(self, results: list[_MicroBatchResult]) -> dict[str, float]:
        """TRL would average these as if all micro-batches were one size."""
        metrics = {"loss": sum(each.loss for each in results)}
        for name in dict.fromkeys(name for each in results for name in each.metrics):
            values = [each.metrics.get(name, math.nan) for each in results]
            if name in _TOKEN_MEANS:
                metrics[name] = fmean(values, [each.tokens for each in results])
            elif name == "policy_loss":
                metrics[name] = sum(value * each.share for value, each in zip(values, results, strict=True))
            else:
                metrics[name] = fmean([each for each in values if not math.isnan(each)] or [math.nan])
        if self.config.entropy_coef:
            metrics["entropy_coef"] = self.config.entropy_coef
        return metrics
