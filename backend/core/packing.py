"""The packed form of an episode, in which events, the store and archives keep it.

A prompt mostly repeats an earlier one, and so may an observation. Written out, an episode would grow with the
square of its turns. So a packed turn may have `prompt_patch` in place of `prompt`, and `observation_patch` in
place of `observation`: `[how many turns back, a patch to that turn's value]`. An episode without patches is a
valid packed episode, so whatever reads this form reads the plain one too.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, WrapSerializer

from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.patches import apply_patch, make_patch

Json = dict[str, Any]

_PATCH_KEYS = {"prompt": "prompt_patch", "observation": "observation_patch"}
_MAX_TURNS_BACK = 8  # An agent program may keep several conversations going by turns.
_MIN_CHARACTERS = 200
_SMALL_SHARE, _FRUITLESS_SHARE = 0.25, 0.75  # Of a patch, in its value's size.
_GROWTH = 1.25


def pack(episode: Json) -> Json:
    """Return the packed form of an episode's JSON, which may be packed already."""
    turns: list[Json] = []
    finders = {field: _PatchFinder() for field in _PATCH_KEYS}
    for turn in unpack_turns(episode["turns"]):
        turns.append(packed := dict(turn))
        for field, key in _PATCH_KEYS.items():
            if found := finders[field].find(turn.get(field)):
                packed[key] = found
                del packed[field]
    return episode | {"turns": turns}


class _PatchFinder:
    """Is given one field's values turn by turn, and finds a patch for each."""

    def __init__(self) -> None:
        self._earlier: deque[Any] = deque(maxlen=_MAX_TURNS_BACK)
        self._fruitless_size = 0

    def find(self, value: Any) -> list[Any] | None:
        """Return the first small patch to an earlier value, newest first, or else the smallest, if any."""
        earlier = [(back, old) for back, old in enumerate(self._earlier, start=1) if old]
        self._earlier.appendleft(value)
        if not earlier or (size := len(repr(value))) < _MIN_CHARACTERS:
            return None
        # Looking far back is slow. Once that has found nothing, it is only worth it for values that grow.
        looks_far = size > self._fruitless_size * _GROWTH
        best, best_size = None, size
        for back, old in earlier if looks_far else earlier[:1]:
            if (patch := make_patch(old, value)) and (patch_size := len(repr(patch))) < best_size:
                best, best_size = [back, patch], patch_size
                if best_size <= size * _SMALL_SHARE:
                    return best
        if looks_far and best_size > size * _FRUITLESS_SHARE:
            self._fruitless_size = size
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
