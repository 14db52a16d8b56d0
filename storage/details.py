"""The values derived from an episode for filtering, searching and spotting repeats."""

import hashlib
import json
from typing import Any

_TURNS_HASHED = 4


def details_of(episode: dict[str, Any]) -> dict[str, Any]:
    """Return the `episode_details` columns for an episode's unpacked JSON, less its prefix's turns."""
    turns = episode["turns"][len(episode["scenario"].get("prefix", ())) :]
    texts = [message["content"] for turn in turns[:1] for message in turn["prompt"][-1:]]
    texts += [text for turn in turns for text in (turn["reply"]["text"], turn["invalid_reason"])]
    return {
        "transcript": _hash_transcript(turns, [episode["rewards"], episode["success"], episode["error"]]),
        "cut_off": any(turn["reply"]["finish_reason"] == "length" for turn in turns),
        "text": searchable("\n".join(filter(None, [*texts, episode["error"]]))),
    }


def _hash_transcript(turns: list[dict[str, Any]], outcome: object) -> str:
    """Return running hashes: of the first prompt, then of each reply and each answer in turn.

    The last hash covers everything. Prompts stand in for observations, which may hold clocks and ids.
    """
    parts = [turns[0]["prompt"] if turns else None]
    for turn, answer in zip(turns, [*(each["prompt"] for each in turns[1:]), outcome], strict=False):
        parts += [turn["reply"]["text"], [turn["reward"], answer]]
    running, hashes = hashlib.sha256(), []
    for part in parts if turns else [outcome]:
        running.update(json.dumps(part, sort_keys=True).encode())
        hashes.append(running.hexdigest()[:12])
    return " ".join([*hashes[:-1][: 2 * _TURNS_HASHED + 1], hashes[-1]])


def searchable(text: str) -> str:
    """Normalise text for search. SQLite folds only ASCII letters, and cannot hold a lone surrogate."""
    return text.casefold().encode(errors="replace").decode()
