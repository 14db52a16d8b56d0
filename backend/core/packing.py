"""The packed form of an episode, in which events, the store and archives keep it.

A prompt mostly repeats an earlier one, and so may an observation. Written out, an episode would grow with the
square of its turns. So a packed turn may have `prompt_patch` in place of `prompt`, and `observation_patch` in
place of `observation`: `[how many turns back, a patch to that turn's value]`. An episode without patches is a
valid packed episode, so whatever reads this form reads the plain one too.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, WrapSerializer

from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.patches import apply_patch, make_patch

Json = dict[str, Any]

_PATCH_KEYS = {"prompt": "prompt_patch", "observation": "observation_patch"}
_MAX_TURNS_BACK = 8  # An agent program may keep several conversations going by turns.
_SMALL_SHARE = 0.25


def pack(episode: Json) -> Json:
    """Return the packed form of an episode's JSON, which may be packed already."""
    turns: list[Json] = []
    earlier: deque[Json] = deque(maxlen=_MAX_TURNS_BACK)
    for turn in unpack_turns(episode["turns"]):
        turns.append(packed := dict(turn))
        for field, key in _PATCH_KEYS.items():
            if found := _find_patch([each.get(field) for each in earlier], turn.get(field)):
                packed[key] = found
                del packed[field]
        earlier.appendleft(turn)
    return episode | {"turns": turns}


def _find_patch(earlier: Sequence[Any], value: Any) -> list[Any] | None:
    """Return the first small patch to one of the earlier values, newest first, or else the smallest."""
    if not (earlier and value):
        return None
    best, size = None, len(repr(value))
    small = size * _SMALL_SHARE
    for back, old in enumerate(earlier, start=1):
        if (patch := make_patch(old, value)) and (patch_size := len(repr(patch))) < size:
            best, size = [back, patch], patch_size
            if size <= small:
                break
    return best


def unpack_turns(turns: Iterable[Json]) -> Iterator[Json]:
    """Yield each turn in full, holding only the last few. Raises ValueError for a damaged patch."""
    earlier: deque[Json] = deque(maxlen=_MAX_TURNS_BACK)
    for packed in turns:
        turn = dict(packed)
        for field, key in _PATCH_KEYS.items():
            match turn.pop(key, None):
                case None:
                    pass
                case [int(back), patch] if 1 <= back <= len(earlier):
                    turn[field] = apply_patch(earlier[back - 1].get(field), patch)
                case _:
                    raise ValueError(f"a {key} names no earlier turn")
        earlier.appendleft(turn)
        yield turn


def unpack(episode: Any) -> Any:
    """Return an episode's JSON in full. Anything else is returned as it is, for validation to judge."""
    turns = episode.get("turns") if isinstance(episode, dict) else None
    if not (isinstance(turns, list) and all(isinstance(each, dict) for each in turns)):
        return episode
    return episode | {"turns": list(unpack_turns(turns))}


def without_prompts(episode: Json) -> Json:
    """Return a packed episode with empty prompts, for a reader that need not pay for unpacking them."""
    return episode | {"turns": [turn | {"prompt": [], "prompt_patch": None} for turn in episode["turns"]]}


# Types for a model's field. Both read either form; the second also writes its JSON packed.
UnpackedEpisode = Annotated[Episode, BeforeValidator(unpack)]
PackedEpisode = Annotated[
    UnpackedEpisode, WrapSerializer(lambda episode, dump: pack(dump(episode)), when_used="json")
]
