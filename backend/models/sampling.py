"""Sampling replies: over a prefix tree where the model allows it, else with `generate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from transformers import DynamicCache, GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from rollboard.backend.errors import RollboardError
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_tree import PrefixTree, split_by_tokens
from rollboard.backend.models.scoring import tree_hidden_states
from rollboard.backend.spec import SamplingSettings


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    max_tokens: int
    is_finished: Callable[[list[int]], bool]  # Of the reply so far. True at `max_tokens` at the latest.


@dataclass(frozen=True)
class Decoding:
    settings: SamplingSettings
    greedy: bool

    def pick(self, logits: torch.Tensor, rows: list[int]) -> list[int]:
        """An independent draw from each listed row of `logits`."""
        if logits.isnan().any():
            raise RollboardError(
                "The model's output is not a number: training has diverged. "
                "Lower the learning rate, or use a wider compute.dtype."
            )
        if self.greedy:
            return logits.argmax(-1)[rows].tolist()
        logits = logits.float() / self.settings.temperature
        if self.settings.top_k:
            logits = TopKLogitsWarper(self.settings.top_k)(None, logits)
        if self.settings.top_p < 1:
            logits = TopPLogitsWarper(self.settings.top_p)(None, logits)
        # One random number a draw, where torch.multinomial makes one for each token in the vocabulary.
        cumulative = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
        draws = torch.rand(len(rows), dtype=torch.float64, device=logits.device) * cumulative[rows, -1]
        picks = [
            torch.searchsorted(cumulative[row], draw, right=True)
            for row, draw in zip(rows, draws, strict=True)
        ]
        return torch.stack(picks).tolist()


def sample(model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding) -> list[list[int]]:
    """The sampled token ids for each prompt, drawn from torch's global generator."""
    if model.engine is not None and not decoding.greedy:
        return model.engine(prompts)
    sampler = _sample_shared if model.shares_prefixes else _sample_plain
    was_training = model.network.training
    model.network.eval()
    try:
        with torch.no_grad(), model.autocast():
            parts = split_by_tokens([each.ids for each in prompts], model.batch_tokens, model.shares_prefixes)
            return [reply for part in parts for reply in sampler(model, prompts[part], decoding)]
    finally:
        model.network.train(was_training)


def _sample_shared(model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding) -> list[list[int]]:
    """Replies grow as branches of the prompts' tree, so equal replies share their work too."""
    head, cache, tree = model.network.get_output_embeddings(), DynamicCache(), PrefixTree()
    prompt_ends = [tree.add(prompt.ids)[-1] for prompt in prompts]
    visible = tree.visibility()
    # `tips` are the distinct nodes that unfinished replies end at; `hidden` and `visible` have a row a tip.
    tips = sorted(set(prompt_ends))
    hidden, visible = tree_hidden_states(model, tree, visible, cache)[tips], visible[tips]
    tip_of = {index: tips.index(node) for index, node in enumerate(prompt_ends)}
    replies: list[list[int]] = [[] for _ in prompts]
    while True:
        tokens = decoding.pick(head(hidden), list(tip_of.values()))
        branches: dict[tuple[int, int], int] = {}
        unfinished = {}
        for (index, tip), token in zip(tip_of.items(), tokens, strict=True):
            replies[index].append(token)
            if not prompts[index].is_finished(replies[index]):
                unfinished[index] = branches.setdefault((tip, token), len(branches))
        if not unfinished:
            return replies
        tips = [tree.branch(tips[tip], token) for tip, token in branches]
        inherited = visible[[tip for tip, _ in branches]]
        visible = torch.cat([inherited, torch.eye(len(tips), dtype=torch.bool)], dim=1)
        hidden, tip_of = tree_hidden_states(model, tree, visible, cache), unfinished


def _sample_plain(model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding) -> list[list[int]]:
    """`generate` runs the model; the tokens are picked here, so both paths decode alike."""
    replies: list[list[int]] = [[] for _ in prompts]
    finished = [False] * len(prompts)

    def force_pick(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(logits, -torch.inf)
        for index, token in enumerate(decoding.pick(logits, list(range(len(prompts))))):
            forced[index, token] = 0
            if not finished[index]:
                replies[index].append(token)
                finished[index] = prompts[index].is_finished(replies[index])
        return forced

    rows = [prompt.ids for prompt in prompts]
    padded = model.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
    # Set outright, or the model's own generation defaults would change the distribution.
    config = GenerationConfig(
        max_new_tokens=max(prompt.max_tokens for prompt in prompts),
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        no_repeat_ngram_size=0,
        pad_token_id=model.tokenizer.pad_token_id,
        use_cache=True,
    )
    model.network.generate(
        **padded.to(model.device),
        generation_config=config,
        logits_processor=[force_pick],
        stopping_criteria=[lambda *_, **__: torch.tensor(finished, device=model.device)],
    )
    return replies
