"""Constraints to sample under, and an independent scorer of what was sampled."""

import numpy as np
import torch

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import FORCED
from rollboard.backend.core.policy import Request
from rollboard.backend.training.models.policy import ModelPolicy
from support.tiny_model import on_device

TEMPERATURE = 0.7
SETTINGS = SamplingSettings(max_reply_tokens=80, temperature=TEMPERATURE)
SCHEMA = object_schema(
    {
        "move": {"enum": ["up", "down"]},
        "by": {"type": "integer", "minimum": 1, "maximum": 40},
        "say": {"type": "string", "maxLength": 3},
    },
    required=["move", "by"],
)
HOT = SamplingSettings(max_reply_tokens=80, temperature=10)  # So that every legal reply turns up.
MOVES = Constraint.one_of(["go north now", "go south now", "wait"])
DIGITS = Constraint.one_of(["1", "12", "123", "7"])
FITTING = Constraint.fitting(SCHEMA)


def ask(constraint, text="Hello"):
    return Request([{"role": "user", "content": text}], {}, constraint=constraint)


def replies_to(model, requests, settings=SETTINGS, **options):
    torch.manual_seed(0)
    return ModelPolicy(model, settings, lambda _: False, **options).reply(requests)


def plain_log_probs(network, reply):
    """Each sampled token's, from a forward pass over the whole reply that uses none of our code."""
    logits = network(on_device([reply.prompt_ids + reply.token_ids])).logits[0, len(reply.prompt_ids) - 1 :]
    found = []
    for row, token, mask in zip(logits, reply.token_ids, reply.token_masks, strict=False):
        if mask != FORCED:
            allowed = np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")).tolist()
            found.append((row[allowed] / TEMPERATURE).log_softmax(-1)[allowed.index(token)])
    return torch.stack(found)
