"""Convert a trainer's batch of prompts, replies and rewards into episodes to store."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rollboard.backend.core.external_values import MAX_REWARD, as_number, as_text

_MAX_MESSAGES = 1000


def played_episodes(
    prompts: Sequence[Any],
    replies: Sequence[Any],
    rewards: Mapping[str, Sequence[Any]],
    advantages: Sequence[Any] | None = None,
    group_size: int | None = None,
    weights: Mapping[str, float] | None = None,
    successes: Sequence[Any] | None = None,
) -> list[dict[str, Any]]:
    """Return a dict in the form of `PlayedEpisode` for each reply.

    `rewards` holds a column for each reward function. Without `group_size`, the replies to one prompt are a
    group. Raises ValueError if the columns differ in length.
    """
    columns = [replies, *rewards.values(), *(each for each in (advantages, successes) if each is not None)]
    if any(len(each) != len(prompts) for each in columns):
        raise ValueError("prompts, replies and rewards differ in length")
    played, groups = [], dict[str, int]()
    for index, (prompt, reply) in enumerate(zip(prompts, replies, strict=True)):
        messages = _to_messages(prompt, "user")
        key = hashlib.sha256(json.dumps(messages).encode()).hexdigest()[:16]
        outcome = _outcome({name: each[index] for name, each in rewards.items()}, weights or {})
        is_scored = "error" not in outcome
        advantage = None if advantages is None or not is_scored else as_number(advantages[index])
        success = None if successes is None or not is_scored else successes[index]
        episode = {
            "scenario": {"name": "prompt", "seed": 0, "reset_arguments": {"prompt_hash": key}},
            "turns": [{"prompt": messages, "reply": {"text": _reply_text(reply)}}],
            "success": None if success is None else bool(success),
            **outcome,
        }
        group = index // group_size if group_size else groups.setdefault(key, len(groups))
        is_finite = advantage is not None and math.isfinite(advantage)
        played.append({"episode": episode, "group": group, "advantage": advantage if is_finite else None})
    return played


def _outcome(values: Mapping[str, Any], weights: Mapping[str, float]) -> dict[str, Any]:
    """Return an episode's stop reason, with its rewards or its error.

    As in TRL, a function that gives None is left out, and a reply with no reward at all is unscored.
    """
    numbers = {name: as_number(value) for name, value in values.items()}
    parts = {
        as_text(name): value * weights.get(name, 1.0)
        for name, value in numbers.items()
        if value is not None and not math.isnan(value)
    }
    if parts and all(abs(each) <= MAX_REWARD for each in parts.values()):
        return {"stop_reason": "done", "rewards": parts}
    cause = "A reward is not a finite number." if parts else "No reward function gave a value."
    return {"stop_reason": "grader_error", "error": cause}


def _to_messages(value: Any, role: str) -> list[dict[str, str]]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, Mapping) for each in value):
        return [{"role": role, "content": as_text(value)}]
    return [
        {"role": as_text(each.get("role") or role)[:50], "content": _message_text(each)}
        for each in value[-_MAX_MESSAGES:]
    ]


def _message_text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        content = "\n".join(as_text(part.get("text") or f"[{part.get('type')}]") for part in content)
    parts = [message.get("reasoning_content"), content, message.get("tool_calls")]
    return "\n".join(as_text(each) for each in parts if each)


def _reply_text(reply: Any) -> str:
    messages = _to_messages(reply, "assistant")
    if len(messages) == 1:
        return messages[0]["content"]
    return as_text("\n".join(f"[{each['role']}] {each['content']}" for each in messages))
