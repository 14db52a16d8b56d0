"""Log-probabilities of replies, with shared prefixes computed once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from rollboard.backend.episodes import Reply
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_tree import PrefixTree, split_by_tokens
from rollboard.backend.models.tree_attention import KeyValueStore, TreePass

# Positions projected to the vocabulary at once: 256 rows of 150,000 floats are 150 MB.
PROJECTION_ROWS = 256


class TokenScores(NamedTuple):
    """One value a reply token, with the replies end to end."""

    log_probs: torch.Tensor
    entropies: torch.Tensor


def micro_batches(model: LoadedModel, replies: Sequence[Reply]) -> Iterator[slice]:
    sequences = [reply.prompt_ids + reply.token_ids for reply in replies]
    return split_by_tokens(sequences, model.batch_tokens, model.shares_prefixes)


def tree_hidden_states(
    model: LoadedModel, tree: PrefixTree, nodes: Sequence[int], store: KeyValueStore | None = None
) -> torch.Tensor:
    """A row for each of `nodes`: all of the tree in order, or some whose other ancestors are in `store`."""
    output = model.network.get_decoder()(
        input_ids=torch.tensor([[tree.tokens[node] for node in nodes]], device=model.device),
        position_ids=torch.tensor([[tree.positions[node] for node in nodes]], device=model.device),
        # It is never read. Given one of four dimensions, transformers does not build its own.
        attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=model.device),
        use_cache=False,
        tree_pass=TreePass(tree, nodes, model.device, store),
    )
    hidden: torch.Tensor = output.last_hidden_state[0]
    return hidden


def score_shared(
    model: LoadedModel,
    prompts: Sequence[list[int]],
    replies: Sequence[list[int]],
    temperature: float,
    trains_entropy: bool = False,
) -> TokenScores:
    tree = PrefixTree()
    predicting_nodes = []
    for prompt, reply in zip(prompts, replies, strict=True):
        predicting_nodes += tree.add(prompt + reply[:-1])[len(prompt) - 1 :]
    targets = torch.tensor([token for reply in replies for token in reply], device=model.device)
    nodes, row_of_token = torch.tensor(predicting_nodes, device=model.device).unique(return_inverse=True)
    head = model.network.get_output_embeddings()

    def project(hidden: torch.Tensor, rows: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
        log_probs = (head(hidden).float() / temperature).log_softmax(-1)
        with torch.set_grad_enabled(trains_entropy and torch.is_grad_enabled()):
            entropies = -(log_probs.exp() * log_probs).sum(-1)
        return log_probs[rows, tokens], entropies[rows]

    with model.autocast():
        hidden = tree_hidden_states(model, tree, range(len(tree)))[nodes]
        scores = TokenScores(*(torch.zeros(len(targets), device=model.device) for _ in range(2)))
        # With several chunks, projecting again in the backward pass keeps one in memory at a time.
        recompute = torch.is_grad_enabled() and len(nodes) > PROJECTION_ROWS
        for start in range(0, len(nodes), PROJECTION_ROWS):
            inside = (row_of_token >= start) & (row_of_token < start + PROJECTION_ROWS)
            chunk = (hidden[start : start + PROJECTION_ROWS], row_of_token[inside] - start, targets[inside])
            projected = checkpoint(project, *chunk, use_reentrant=False) if recompute else project(*chunk)
            scores.log_probs[inside], scores.entropies[inside] = projected
    return scores


def reply_log_probs(model: LoadedModel, replies: Sequence[Reply]) -> torch.Tensor:
    """The log-probability of every reply token, for any architecture."""
    if model.shares_prefixes:
        prompts = [reply.prompt_ids for reply in replies]
        return score_shared(model, prompts, [reply.token_ids for reply in replies], 1.0).log_probs
    scores = []
    for reply in replies:
        ids = torch.tensor(reply.prompt_ids + reply.token_ids, device=model.device)
        count = len(reply.token_ids)
        with model.autocast():
            logits = model.network(input_ids=ids[None, :-1], use_cache=False).logits[0, -count:]
        scores.append(-torch.nn.functional.cross_entropy(logits.float(), ids[-count:], reduction="none"))
    return torch.cat(scores)
