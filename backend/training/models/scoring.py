"""Log-probabilities of replies, with or without gradients, computing shared prefixes once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.activation_cache import CachedActivations
from rollboard.backend.training.models.cpu_linear import CpuLinear, fast_linear
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import PrefixTree, split_by_tokens
from rollboard.backend.training.models.shared_prefixes import SharedPrefixes

# Positions projected to the vocabulary at once: 256 rows of 150,000 floats are 150 MB.
PROJECTION_ROWS = {"cpu": 256, "cuda": 1024}


class TokenScores(NamedTuple):
    """One value for each reply token, with the replies concatenated."""

    log_probs: torch.Tensor
    entropies: torch.Tensor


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
    sequences = [reply.prompt_ids + reply.token_ids[:-1] for batch in batches for reply in batch]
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
        for indices in cache.add_in_chunks([reply.prompt_ids + reply.token_ids[:-1] for reply in replies]):
            part = [replies[index] for index in indices]
            nodes = _predicting_nodes(cache.tree, part)
            hidden = cache.hidden_states(sorted(set(nodes)))
            scores = _score_tokens(model, hidden, nodes, part, temperature, None)
            lengths = [len(reply.token_ids) for reply in part]
            found.update(zip(indices, scores.log_probs.cpu().split(lengths), strict=True))
    return [found[index] for index in range(len(replies))]


def log_probs_with_gradients(model: LoadedModel, replies: Sequence[Reply]) -> Iterator[torch.Tensor]:
    """Yield the replies' log-probabilities a micro-batch at a time, for any architecture.

    Consume it as `scores_with_gradients` requires.
    """
    batches = [[replies[index] for index in indices] for indices in micro_batches(model, replies)]
    if model.shares_prefixes:
        return (scores.log_probs for scores in scores_with_gradients(model, batches, 1.0))
    return (torch.cat([_plain_log_probs(model, reply) for reply in batch]) for batch in batches)


def _plain_log_probs(model: LoadedModel, reply: Reply) -> torch.Tensor:
    ids = torch.tensor(reply.prompt_ids + reply.token_ids, device=model.device)
    count = len(reply.token_ids)
    with model.autocast():
        logits = model.network(input_ids=ids[None, :-1], use_cache=False).logits[0, -count:]
    return -torch.nn.functional.cross_entropy(logits.float(), ids[-count:], reduction="none")


def _predicting_nodes(tree: PrefixTree, replies: Sequence[Reply]) -> list[int]:
    return [node for reply in replies for node in tree.add_reply(reply.prompt_ids, reply.token_ids)]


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
    targets = torch.tensor([token for reply in replies for token in reply.token_ids], device=model.device)
    row_of_token = torch.tensor(nodes).unique(return_inverse=True)[1].to(model.device)
    head, chunk_rows = model.network.get_output_embeddings(), PROJECTION_ROWS[model.device]

    def project(hidden: torch.Tensor, rows: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = head(hidden).float()
        log_probs = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
        if trains_entropy is None:
            return log_probs[rows, tokens], log_probs.new_zeros(len(rows))
        with torch.set_grad_enabled(trains_entropy and torch.is_grad_enabled()):
            entropies = -(log_probs.exp() * log_probs).sum(-1)
        return log_probs[rows, tokens], entropies[rows]

    is_frozen = isinstance(head, CpuLinear) and not head.weight.requires_grad and not trains_entropy
    scores = TokenScores(*(torch.zeros(len(targets), device=model.device) for _ in range(2)))
    for start in range(0, len(hidden), chunk_rows):
        inside = (row_of_token >= start) & (row_of_token < start + chunk_rows)
        chunk = (hidden[start : start + chunk_rows], row_of_token[inside] - start, targets[inside])
        # All but the last chunk are projected again in the backward pass, so one is in memory at a time.
        recompute = torch.is_grad_enabled() and start + chunk_rows < len(hidden)
        if is_frozen:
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
    temperature: float,
    is_for_the_loss: bool,
) -> tuple[torch.Tensor, ...]:
    """Score tokens through a frozen output layer, keeping no logits for the backward pass.

    A log-probability's gradient is its token's weights less their expected value, so it is computed here.
    """
    with torch.no_grad():
        logits = head(hidden)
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
