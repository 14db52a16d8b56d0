"""Log-probabilities without gradients, by the model's own forward pass, reading a shared prompt once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import KEY_VALUE_CAPACITY
from rollboard.backend.training.models.scoring import micro_batches, plain_scores


def plain_log_probs(model: LoadedModel, replies: Sequence[Reply], temperature: float) -> list[torch.Tensor]:
    """Return each reply's log-probabilities."""
    found: dict[int, torch.Tensor] = {}

    def score(indices: list[int], **cached: Any) -> None:
        part = [replies[index] for index in indices]
        log_probs = plain_scores(model, part, temperature, **cached).log_probs.cpu()
        found.update(zip(indices, log_probs.split([len(e.sampled_positions) for e in part]), strict=True))

    with model.eval_mode():
        for indices in _sharing_a_prompt(model, replies):
            prefix = replies[indices[0]].prompt_ids[:-1]  # Its last token's logits are needed.
            score(indices, cache=_read(model, prefix, len(indices)), cached_tokens=len(prefix))
        rest = [index for index in range(len(replies)) if index not in found]
        for places in micro_batches(model, [replies[index] for index in rest]) if rest else ():
            score([rest[place] for place in places])
    return [found[index] for index in range(len(replies))]


def _sharing_a_prompt(model: LoadedModel, replies: Sequence[Reply]) -> list[list[int]]:
    """Return batches of replies to one prompt, where that saves enough tokens to be worth another pass."""
    if not model.architecture.continues_from_cache:
        return []
    budget = model.batch_tokens
    groups, batches = defaultdict[tuple[int, ...], list[int]](list), []
    for index, reply in enumerate(replies):
        groups[tuple(reply.prompt_ids)].append(index)
    for prompt, indices in groups.items():
        longest = max(len(replies[index].token_ids) for index in indices)
        rows = max(1, min(budget // longest, KEY_VALUE_CAPACITY * budget // (len(prompt) + longest)))
        parts = (indices[start : start + rows] for start in range(0, len(indices), rows))
        batches += [part for part in parts if (len(part) - 1) * (len(prompt) - 1) > budget // 4]
    return batches


def _read(model: LoadedModel, tokens: list[int], copies: int) -> Any:
    """Return the model's cache after `tokens`, with a row for each of `copies`."""
    ids = torch.tensor([tokens], device=model.device)
    cache = model.network(input_ids=ids, use_cache=True, logits_to_keep=1).cache
    cache.reorder_cache(ids.new_zeros(copies))
    return cache
