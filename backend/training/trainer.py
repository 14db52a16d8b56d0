"""TRL's GRPOTrainer, with its loss, optimiser and checkpoints, on a batch that we build."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import pad, use_adapter

from rollboard.backend.episodes import Reply, Scenario
from rollboard.backend.models.adapters import write_adapter
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.scoring import micro_batches, score_shared
from rollboard.backend.training.rollouts import Rollouts

Collect = Callable[[Sequence[Scenario], int], Rollouts]


def _rewards_come_from_episodes(**_: Any) -> list[float]:
    raise AssertionError("TRL requires a reward function, but this trainer never calls it")


class EpisodeTrainer(GRPOTrainer):  # type: ignore[misc]
    """`collect(scenarios, step)` plays a step's episodes. KL is against the adapter as it is given."""

    def __init__(
        self, model: LoadedModel, config: GRPOConfig, scenarios: Sequence[Scenario], collect: Collect
    ) -> None:
        rows = {"prompt": [scenario.name for scenario in scenarios], "index": range(len(scenarios))}
        super().__init__(
            model=model.network,
            args=config,
            reward_funcs=_rewards_come_from_episodes,
            train_dataset=Dataset.from_dict(rows),
            processing_class=model.tokenizer,
        )
        self.remove_callback(PrinterCallback)
        self._loaded, self._scenarios, self._collect = model, scenarios, collect

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        started = time.perf_counter()
        model.train()
        # TRL's sampler repeats each row once for every member of its group.
        scenarios = [self._scenarios[row["index"]] for row in inputs[:: self.num_generations]]
        rollouts = self._collect(scenarios, self.state.global_step + 1)
        loss = self._accumulate_gradients(model, rollouts)
        self.state.num_input_tokens_seen += sum(
            len(reply.prompt_ids) + len(reply.token_ids) for reply in rollouts.replies
        )
        totals = {"num_tokens": self.state.num_input_tokens_seen, "step_time": time.perf_counter() - started}
        for name, value in {**rollouts.metrics, **totals}.items():
            self._metrics["train"][name] = [value]
        return loss

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """A checkpoint's weights, without the reference adapter and without needing the network."""
        write_adapter(self._loaded, Path(output_dir))

    def save_last_step(self) -> None:
        """A whole checkpoint, after a step was broken off before it had any gradient."""
        self._save_checkpoint(self.model, None)

    def _accumulate_gradients(self, model: Any, rollouts: Rollouts) -> torch.Tensor:
        total = torch.zeros((), device=self.accelerator.device)
        if not rollouts.replies:
            # Nothing was scored. fp16's scaler needs a gradient to look at, and skips a step that has a NaN.
            if self.accelerator.scaler is not None:
                trainable = next(each for each in model.parameters() if each.requires_grad)
                self.accelerator.backward(trainable.sum() * torch.nan)
            return total
        all_tokens = sum(len(reply.token_ids) for reply in rollouts.replies)
        token_counts = []
        for part in micro_batches(self._loaded, rollouts.replies):
            batch = self._build_batch(rollouts.replies[part], rollouts.advantages[part], all_tokens)
            with self.compute_loss_context_manager():
                loss = self.compute_loss(model, batch)
            if self.loss_type != "dapo":  # dapo divides by the whole step's tokens itself.
                loss = loss * len(batch["advantages"]) / len(rollouts.replies)
            self.accelerator.backward(loss)
            total += loss.detach()
            token_counts.append(int(batch["completion_mask"].sum()))
        # TRL would average these over micro-batches as if they were all one size.
        for name in {"kl", "entropy"} & self._metrics["train"].keys():
            self._metrics["train"][name] = [fmean(self._metrics["train"][name], token_counts)]
        return total

    def _build_batch(self, replies: list[Reply], advantages: list[float], all_tokens: int) -> dict[str, Any]:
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
        if self.beta != 0:
            batch["ref_per_token_logps"] = self._reference_log_probs(batch)
        return batch

    def _reference_log_probs(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        # TRL keeps a frozen copy of the adapter that it was given under the name "ref".
        with torch.no_grad(), use_adapter(self.accelerator.unwrap_model(self.model), "ref"):
            width = batch["completion_ids"].size(1)
            return self._get_per_token_logps_and_entropies(self.model, ids, mask, width)[0]

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        if not self._loaded.shares_prefixes:
            stock = super()._get_per_token_logps_and_entropies
            return stock(model, input_ids, attention_mask, logits_to_keep, **kwargs)  # type: ignore[no-any-return]
        split = input_ids.size(1) - logits_to_keep
        real = attention_mask.bool()
        prompts = [ids[:split][keep[:split]].tolist() for ids, keep in zip(input_ids, real, strict=True)]
        replies = [ids[split:][keep[split:]].tolist() for ids, keep in zip(input_ids, real, strict=True)]
        scores = score_shared(self._loaded, prompts, replies, self.temperature)
        scored = real[:, split:]
        blank = scores.log_probs.new_zeros(scored.shape)
        return (
            blank.masked_scatter(scored, scores.log_probs),
            blank.masked_scatter(scored, scores.entropies),
            None,
        )
