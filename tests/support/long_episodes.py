"""Episodes of many turns, with prompts and observations in each of the shapes that tasks give them."""

import json
import random
from functools import cache

from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.schemas.events import PlayedEpisode
from support.planted import PlantedRun

SYSTEM = {"role": "system", "content": "Find the way out."}


def _chat(texts):
    """The reply is always the same, so messages repeat."""
    pairs = ([{"role": "assistant", "content": "left"}, {"role": "user", "content": each}] for each in texts)
    return [message for pair in pairs for message in pair]


def _one_message(text):
    return [SYSTEM, {"role": "user", "content": text}]


PROMPTS = {
    "history": lambda seen: [SYSTEM, *_chat(seen)[1:]],
    "window": lambda seen: [SYSTEM, *_chat(seen[:1])[1:], *_chat(seen[1:][-30:])],
    "state": lambda seen: _one_message(seen[-1]),
    "history under a changing system prompt": lambda seen: [
        {"role": "system", "content": f"Turn {len(seen)}."},
        *_chat(seen),
    ],
    "history in one message": lambda seen: _one_message(f"Turn {len(seen)}. {json.dumps(seen)} Your move."),
    "window in one message": lambda seen: _one_message(f"Turn {len(seen)}\n" + "\n".join(seen[-30:])),
    "two conversations": lambda seen: [SYSTEM, *_chat(seen[(len(seen) - 1) % 2 :: 2])],
}
OBSERVATIONS = {
    "latest": lambda seen: {"text": seen[-1]},
    "list so far": lambda seen: {"turn": len(seen), "state": {"log": [{"said": each} for each in seen]}},
    "text so far": lambda seen: {"text": "\n".join(seen)},
}


@cache
def _text(seed, number, size):
    return random.Random(f"{seed} {number}").randbytes(size // 2).hex(" ", 8)[: size - 1] + "é"


def long_episode(turns, size=5000, prompt="history", observation="latest", seed=0):
    """Build an episode in which the environment says `size` new characters each turn."""
    texts = [_text(seed, number, size) for number in range(turns + 1)]
    played = [
        Turn(
            prompt=PROMPTS[prompt](texts[:number]),
            reply=Reply(text="left"),
            action={"move": "left"},
            observation=OBSERVATIONS[observation](texts[: number + 1]),
            reward=0.5,
        )
        for number in range(1, turns + 1)
    ]
    return Episode(
        scenario=Scenario(name="long", seed=seed),
        first_observation=OBSERVATIONS[observation](texts[:1]),
        turns=played,
        stop_reason="turn_limit",
        rewards={"task": 1.0},
    )


def plant(home, episodes, **values):
    """Store a run with these held-out episodes, through a job's events."""
    run = PlantedRun(home, **values)
    run.reporter.episodes("held_out", "base", 0, [PlayedEpisode(episode=each) for each in episodes])
    return run.store()
