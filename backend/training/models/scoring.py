"""Log-probabilities of replies, with or without gradients, computing shared prefixes once.

Only the tokens that were sampled are scored, each under the mask that it was sampled under.
"""

from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.activation_cache import CachedActivations
from rollboard.backend.training.models.cpu_linear import CpuLinear, fast_linear
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import PrefixTree, split_by_tokens
from rollboard.backend.training.models.shared_prefixes import SharedPrefixes
from rollboard.backend.training.models.token_masks import apply_masks

# Positions projected to the vocabulary at once: 256 rows of 150,000 floats are 150 MB.
PROJECTION_ROWS = {"cpu": 256, "cuda": 1024}


class TokenScores(NamedTuple):
    """One value for each sampled token, with the replies concatenated."""

    log_probs: torch.Tensor
    entropies: torch.Tensor
    aux_loss: torch.Tensor | None = None  # The router's, for a mixture of experts.


def micro_batches(model: LoadedModel, replies: Sequence[Reply]) -> list[list[int]]:
    """Group the replies' indices into batches that fit `batch_tokens`, with shared prefixes side by side."""
    sequences = [reply.prompt_ids + reply.token_ids for reply in replies]
    order = sorted(range(len(replies)), key=sequences.__getitem__)
    parts = split_by_tokens([sequences[index] for index in order], model.batch_tokens, model.shares_prefixes)
    return [order[part] for part in parts]


def scores_with_gradients(
    model: LoadedModel,
    batches: Sequence[Sequence[Reply]],
    temperature: float,
    trains_entropy: bool = False,
    sampled: PrefixCache | None = None,
) -> Iterator[TokenScores]:
    """Yield each micro-batch's log-probabilities and entropies, ready for a backward pass.

    This is the forward pass of the loss, for a model that `shares_prefixes`. Run each batch's backward pass
    before asking for the next, and exhaust the iterator: a shared prefix is backpropagated after its last
    batch, so the gradients are complete only then. Entropies carry a gradient only with `trains_entropy`.

    `sampled` is the cache that drew the replies, and the weights must not have changed since. If it kept its
    activations, they replace the forward pass. Either way it is used up.
    """
    cache = sampled or PrefixCache(model, for_training=True)
    sequences = [_context(reply) for batch in batches for reply in batch]
    activations = cache.close(sequences)
    tree = PrefixTree() if activations is None else cache.tree
    predicting = [_predicting_nodes(tree, batch) for batch in batches]
    forward: SharedPrefixes | CachedActivations
    if activations is None:
        forward = SharedPrefixes(model, tree, [tree.with_ancestors(nodes) for nodes in predicting])
    else:
        depth_first = dict.fromkeys(node for sequence in sequences for node in tree.add(sequence))
        forward = CachedActivations(activations, tree, list(depth_first), len(batches))
    for number, (batch, nodes) in enumerate(zip(batches, predicting, strict=True)):
        with model.autocast():
            hidden = forward.hidden_states(number, sorted(set(nodes)))
            scores = _score_tokens(model, hidden, nodes, batch, temperature, trains_entropy)
        yield scores
        forward.release(number)


def cached_log_probs(
    model: LoadedModel, cache: PrefixCache, replies: Sequence[Reply], temperature: float
) -> list[torch.Tensor]:
    """Return each reply's log-probabilities, without gradients, reusing the prefixes that `cache` holds."""
    found: dict[int, torch.Tensor] = {}
    with model.eval_mode():
        for indices in cache.add_in_chunks([_context(reply) for reply in replies]):
            part = [replies[index] for index in indices]
            nodes = _predicting_nodes(cache.tree, part)
            hidden = cache.hidden_states(sorted(set(nodes)))
            scores = _score_tokens(model, hidden, nodes, part, temperature, None)
            lengths = [len(reply.sampled_positions) for reply in part]
            found.update(zip(indices, scores.log_probs.cpu().split(lengths), strict=True))
    return [found[index] for index in range(len(replies))]


def log_probs_with_gradients(model: LoadedModel, replies: Sequence[Reply]) -> Iterator[torch.Tensor]:
    """Yield the replies' log-probabilities a micro-batch at a time, for any architecture.

    Consume it as `scores_with_gradients` requires.
    """
    batches = [[replies[index] for index in indices] for indices in micro_batches(model, replies)]
    if model.shares_prefixes:
        return (scores.log_probs for scores in scores_with_gradients(model, batches, 1.0))
    return (plain_scores(model, batch, 1.0).log_probs for batch in batches)


def plain_scores(
    model: LoadedModel,
    replies: Sequence[Reply],
    temperature: float,
    with_aux_loss: bool = False,
    cache: Any = None,
    cached_tokens: int = 0,
) -> TokenScores:
    """Score one micro-batch by the model's own forward pass. TRL's cannot apply a constraint's masks.

    `cache` is the model's own, with a row for each reply that holds its first `cached_tokens`.
    """
    inputs = model.tokenizer.pad(
        {"input_ids": [_context(reply) for reply in replies]}, padding_side="right", return_tensors="pt"
    )
    inputs["input_ids"] = inputs["input_ids"][:, cached_tokens:]
    rows = [row for row, reply in enumerate(replies) for _ in reply.sampled_positions]
    columns = [
        len(reply.prompt_ids) - cached_tokens - 1 + index
        for reply in replies
        for index in reply.sampled_positions
    ]
    column_of_token = torch.tensor(columns, device=model.device)
    options: dict[str, object] = {"output_router_logits": True} if with_aux_loss else {}
    if cache is not None:  # Not every family takes its positions from the cache.
        positions = torch.arange(inputs["input_ids"].size(1), device=model.device) + cached_tokens
        options |= {"cache": cache, "position_ids": positions.expand(len(replies), -1)}
    base = model.network.get_base_model() if model.has_adapter else model.network
    if "logits_to_keep" in signature(type(base).forward).parameters:
        options["logits_to_keep"], column_of_token = column_of_token.unique(return_inverse=True)
    with model.autocast():
        output = model.network(**inputs.to(model.device), use_cache=cache is not None, **options)
    tokens, masks = _targets(replies)
    log_probs = (apply_masks(output.logits[rows, column_of_token].float(), masks) / temperature).log_softmax(
        -1
    )
    entropies = -(log_probs.exp() * log_probs).sum(-1)
    return TokenScores(log_probs[range(len(tokens)), tokens], entropies, output.get("aux_loss"))


def _predicting_nodes(tree: PrefixTree, replies: Sequence[Reply]) -> list[int]:
    """Add the replies to the tree, and return the node that predicts each sampled token."""
    nodes = []
    for reply in replies:
        path = tree.add(_context(reply))
        nodes += [path[len(reply.prompt_ids) - 1 + index] for index in reply.sampled_positions]
    return nodes


def _context(reply: Reply) -> list[int]:
    """All that the model reads to score a reply. From its last sampled token on, nothing is needed."""
    return reply.prompt_ids + reply.token_ids[: reply.sampled_positions[-1]]


def _targets(replies: Sequence[Reply]) -> tuple[list[int], list[bytes | None]]:
    """Each sampled token, and its mask."""
    places = [(reply, index) for reply in replies for index in reply.sampled_positions]
    masks = [reply.token_masks[index] if reply.token_masks else None for reply, index in places]
    return [reply.token_ids[index] for reply, index in places], masks


def _score_tokens(
    model: LoadedModel,
    hidden: torch.Tensor,
    nodes: list[int],
    replies: Sequence[Reply],
    temperature: float,
    trains_entropy: bool | None,
) -> TokenScores:
    """Apply the output layer to `hidden` in chunks, and score the replies' tokens.

    `hidden` has a row for each distinct one of `nodes`, in ascending order. If `trains_entropy` is None,
    entropies are not computed and stay 0.
    """
    tokens, token_masks = _targets(replies)
    # One row for each node, or several where equal prefixes were sampled under different masks.
    keys = list(zip(torch.tensor(nodes).unique(return_inverse=True)[1].tolist(), token_masks, strict=True))
    distinct = {key: row for row, key in enumerate(sorted(dict.fromkeys(keys), key=lambda key: key[0]))}
    if len(distinct) > len(hidden):
        hidden = hidden[[row for row, _ in distinct]]
    row_masks = [mask for _, mask in distinct]
    targets = torch.tensor(tokens, device=model.device)
    row_of_token = torch.tensor([distinct[key] for key in keys], device=model.device)
    head, chunk_rows = model.output_layer, PROJECTION_ROWS[model.device]

    def project(
        hidden: torch.Tensor, rows: torch.Tensor, tokens: torch.Tensor, masks: list[bytes | None]
    ) -> tuple[torch.Tensor, ...]:
        logits = apply_masks(head(hidden).float(), masks)
        log_probs = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
        if trains_entropy is None:
            return log_probs[rows, tokens], log_probs.new_zeros(len(rows))
        with torch.set_grad_enabled(trains_entropy and torch.is_grad_enabled()):
            entropies = -(log_probs.exp() * log_probs).sum(-1)
        return log_probs[rows, tokens], entropies[rows]

    scores = TokenScores(*(torch.zeros(len(tokens), device=model.device) for _ in range(2)))
    for start in range(0, len(hidden), chunk_rows):
        inside = (row_of_token >= start) & (row_of_token < start + chunk_rows)
        part = slice(start, start + chunk_rows)
        chunk = (hidden[part], row_of_token[inside] - start, targets[inside], row_masks[part])
        # All but the last chunk are projected again in the backward pass, so one is in memory at a time.
        recompute = torch.is_grad_enabled() and start + chunk_rows < len(hidden)
        if isinstance(head, CpuLinear) and not head.weight.requires_grad and not trains_entropy:
            projected = _score_with_frozen_head(head, *chunk, temperature, trains_entropy is not None)
        else:
            projected = checkpoint(project, *chunk, use_reentrant=False) if recompute else project(*chunk)
        scores.log_probs[inside], scores.entropies[inside] = projected
    return scores


def _score_with_frozen_head(
    head: CpuLinear,
    hidden: torch.Tensor,
    rows: torch.Tensor,
    tokens: torch.Tensor,
    masks: list[bytes | None],
    temperature: float,
    is_for_the_loss: bool,
) -> tuple[torch.Tensor, ...]:
    """Score tokens through a frozen output layer, keeping no logits for the backward pass.

    A log-probability's gradient is its token's weights less their expected value, so it is computed here.
    """
    with torch.no_grad():
        logits = apply_masks(head(hidden), masks)
        if temperature != 1:
            logits /= temperature
        log_probs = torch.log_softmax(logits, -1, out=logits)
        chosen = log_probs[rows, tokens]
        if not is_for_the_loss:
            return chosen, torch.zeros_like(chosen)
        probs = log_probs.softmax(-1)
        entropies = -log_probs.mul_(probs).sum(-1)
        slopes = (head.weight[tokens] - fast_linear(probs, head.weight.t())[rows]) / temperature
    own = hidden.index_select(0, rows)
    # The added term is zero, and its gradient is `slopes`.
    return chosen + ((own - own.detach()) * slopes).sum(-1), entropies[rows]
