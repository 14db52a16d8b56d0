"""What is kept beside an episode for filtering, searching and telling repeats apart."""

import hashlib
import json
from typing import Any


def details_of(episode: dict[str, Any]) -> dict[str, Any]:
    turns = episode["turns"][len(episode["scenario"].get("prefix", ())) :]
    # Prompts and not observations, which may hold clocks and ids.
    said = [[turn["prompt"], turn["reply"]["text"], turn["reward"]] for turn in turns]
    transcript = json.dumps([said, episode["rewards"], episode["success"], episode["error"]], sort_keys=True)
    texts = [message["content"] for turn in turns[:1] for message in turn["prompt"][-1:]]
    texts += [text for turn in turns for text in (turn["reply"]["text"], turn["invalid_reason"])]
    return {
        "transcript": hashlib.sha256(transcript.encode()).hexdigest()[:16],
        "cut_off": any(turn["reply"]["finish_reason"] == "length" for turn in turns),
        "text": searchable("\n".join(filter(None, [*texts, episode["error"]]))),
    }


def searchable(text: str) -> str:
    """SQLite folds only ASCII letters, and cannot hold a lone surrogate."""
    return text.casefold().encode(errors="replace").decode()
