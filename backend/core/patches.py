"""Writing a JSON value as a patch to an earlier one, and getting exactly that value back.

A patch is a list of steps that build a text, a list or an object, which counts as a list of [key, value]:

- `[start, stop]` copies that part of the earlier value.
- `"text"` adds text, and `{"add": [items]}` adds items.
- `{"item": index, "patch": steps}` adds a patched item of the earlier value.

Steps only move forward through the earlier value, so a result is never larger than it and the patch together.
Stores, event files and archives hold patches, so later releases must go on reading this form.
"""

from collections.abc import Iterator
from typing import Any

Patch = list[Any]

_MAX_DEPTH = 12
_MAX_ITEMS = 200_000  # Each distinct item needs a character to stand for it.
_TEXT_PROBE = 32  # A shorter match would not pay for its step.
# These two keep the search linear in the size of the values.
_MAX_PROBES, _MAX_CANDIDATES = 300, 8
_MAX_SKIP_RATIO = 8
_MIN_SAVING = 64


def make_patch(old: Any, new: Any, depth: int = _MAX_DEPTH) -> Patch | None:
    """Return a patch that turns `old` into `new`, or None if `new` is about as short as a patch."""
    if type(old) is not type(new) or not depth:
        return None
    if isinstance(new, str):
        patch, size = _patch_text(old, new), len(new)
    elif isinstance(new, list | dict) and len(old) + len(new) <= _MAX_ITEMS:
        patch, size = _patch_items(_items(old), _items(new), depth)
    else:
        return None
    return patch if len(repr(patch)) + _MIN_SAVING < size else None


def apply_patch(old: Any, patch: Any, depth: int = _MAX_DEPTH) -> Any:
    """Return the patched value, which shares its unchanged parts with `old`. Raises ValueError if damaged."""
    if not (isinstance(old, str | list | dict) and isinstance(patch, list) and depth):
        raise ValueError("a patch does not fit the value that it changes")
    is_text = isinstance(old, str)
    source = old if isinstance(old, str) else _items(old)
    parts: list[Any] = []
    used = 0
    for step in patch:
        match step:
            case [int(start), int(stop)] if used <= start <= stop <= len(source):
                parts.append(source[start:stop])
                used = stop
            case str() if is_text:
                parts.append(step)
            case {"add": list(items)} if not is_text:
                parts.append(items)
            case {"item": int(index), "patch": inner} if not is_text and used <= index < len(source):
                parts.append([apply_patch(source[index], inner, depth - 1)])
                used = index + 1
            case _:
                raise ValueError("a patch does not fit the value that it changes")
    if is_text:
        return "".join(parts)
    items = [item for part in parts for item in part]
    if isinstance(old, list):
        return items
    if not all(isinstance(each, list) and len(each) == 2 and isinstance(each[0], str) for each in items):
        raise ValueError("a patch to an object adds something other than a key and a value")
    return dict(items)


def _items(value: list[Any] | dict[str, Any]) -> list[Any]:
    return value if isinstance(value, list) else list(map(list, value.items()))


def _patch_text(old: str, new: str) -> Patch:
    patch: Patch = []
    done = 0
    for start, at, length in _find_matches(old, new, _TEXT_PROBE):
        patch += [new[done:at], [start, start + length]]
        done = at + length
    return list(filter(None, [*patch, new[done:]]))


def _patch_items(old: list[Any], new: list[Any], depth: int) -> tuple[Patch, int]:
    """Return the patch, and about how many characters `new` takes without one."""
    # By repr, since == takes 1, 1.0 and True for the same, and ignores the order of keys.
    old_keys, new_keys = list(map(repr, old)), list(map(repr, new))
    letters = {key: chr(number) for number, key in enumerate({*old_keys, *new_keys})}
    old_text, new_text = ("".join(map(letters.__getitem__, keys)) for keys in (old_keys, new_keys))
    patch: Patch = []
    used = done = 0
    for start, at, length in [*_find_matches(old_text, new_text, 1), (len(old), len(new), 0)]:
        for index, item in enumerate(new[done:at], used):  # Each may be a changed form of a skipped one.
            if index < start and (inner := make_patch(old[index], item, depth - 1)):
                patch.append({"item": index, "patch": inner})
            elif patch and isinstance(patch[-1], dict) and "add" in patch[-1]:
                patch[-1]["add"].append(item)
            else:
                patch.append({"add": [item]})
        if length:
            patch.append([start, start + length])
        used, done = start + length, at + length
    return patch, sum(map(len, new_keys))


def _find_matches(old: str, new: str, probe: int) -> Iterator[tuple[int, int, int]]:
    """Yield (start in old, start in new, length) of shared stretches, in the order of both texts.

    difflib finds better ones, but takes quadratic time on repetitive input, such as a grid.
    """
    used = done = at = 0
    for _ in range(_MAX_PROBES):
        if at + probe > len(new) or used + probe > len(old):
            return
        start, length = _longest_match(old, used, new, at, probe)
        if length:
            back = _shared_length(old[used:start][::-1], 0, new[done:at][::-1], 0) if at > done else 0
            # A short match far ahead is chance, and taking it would give up all that lies between.
            if start - back - used <= _MAX_SKIP_RATIO * (back + length):
                yield start - back, at - back, back + length
                used, done, at = start + length, at + length, at + length
                continue
        at += max(probe, (at - done) // 4)  # Strides grow through new text; a match is then traced back.


def _longest_match(old: str, used: int, new: str, at: int, probe: int) -> tuple[int, int]:
    best, start = (0, 0), used - 1
    for _ in range(_MAX_CANDIDATES):
        if (start := old.find(new[at : at + probe], start + 1)) < 0:
            break
        if (length := _shared_length(old, start, new, at)) > best[1]:
            best = start, length
        if start + length == len(old) or at + length == len(new):
            break
    return best


def _shared_length(old: str, start: int, new: str, at: int) -> int:
    """Return how far the texts agree from these places. It compares slices, which is done in C."""
    length, stride = 0, 1
    while stride:
        piece = new[at + length : at + length + stride]
        if len(piece) == stride and old.startswith(piece, start + length):
            length, stride = length + stride, stride * 2
        else:
            stride //= 2
    return length
