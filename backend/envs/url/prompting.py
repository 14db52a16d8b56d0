"""Working out the shortest prompt that holds a server's whole state, from episodes of random play."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from pydantic import JsonValue

from rollboard.backend.config.compact import compact, sparse
from rollboard.backend.core.episodes import Episode
from rollboard.backend.envs.url import defaults
from rollboard.backend.envs.url.actions import LEGAL_KEY
from rollboard.backend.envs.url.drafting import LONG_TEXT
from rollboard.backend.envs.url.evidence import Step, Transitions, list_steps, observation_after, to_key

_COUNTER_NAME = re.compile(
    r"(\w+_)?(steps?|turns?|moves?|ticks?|rounds?|time|timestep|attempts?)(_\w+)?|t", re.IGNORECASE
)
_ID_OR_TIME = re.compile(
    r".{0,16}([0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}[0-9a-f-]*|\d\d:\d\d:\d\d[\d.:+Z-]*)|1\d{9}(\d{3})*(\.\d+)?"
)
# Digits, punctuation and the space before a digit are a token each, and so is about a short word.
_TOKEN = re.compile(r" ?[A-Za-z]{1,6}|.", re.DOTALL)
_WORD = re.compile(r"[^\W\d]{2,}")
_ENOUGH_REPEATS = 30
_NEARLY_AS_GOOD = 0.1
_TEMPLATE = """\
{% for name, value in observation.items() if value is not none %}
{{ name }}: {{ VALUE }}
{% else %}
Your move.
{% endfor %}
"""


def split_tokens(text: str) -> list[str]:
    """Split text roughly as a small model's tokenizer does. The runner loads no tokenizer itself."""
    return _TOKEN.findall(text)


def looks_like_id_or_time(value: JsonValue) -> bool:
    return isinstance(value, str | int | float) and bool(_ID_OR_TIME.fullmatch(str(value)))


def find_needless(episodes: Sequence[Episode], fields: Sequence[str], is_listed: bool) -> dict[str, str]:
    """Return the fields that a prompt can do without, each with why.

    `is_listed` says that the model is held to a list of replies, and so never has to copy anything.
    """
    steps = list_steps(episodes)
    varying = [name for name in fields if len({to_key(step.before, [name]) for step in steps}) > 1]
    suspects = {name: why for name in varying if (why := _find_role(name, episodes, steps, is_listed))}
    needless = _find_copies(steps, fields)
    if kept := [name for name in varying if name not in suspects]:
        transitions = Transitions(episodes, kept)
        is_proven = not transitions.vary and transitions.repeats >= _ENOUGH_REPEATS
        for name, why in suspects.items():
            # A falling ball's row counts turns too, so without a telling name it must be shown not to matter.
            if why == "counts turns" and not (is_proven or _COUNTER_NAME.fullmatch(name)):
                continue
            if not transitions.explained_by(partial(_value_before, name)):
                needless[name] = why
    for name in filter(LEGAL_KEY.fullmatch, fields if is_listed else []):
        others = [each for each in fields if each != name and each not in needless]
        lists = [each for step in steps if isinstance(each := step.before.get(name), list)]
        are_numbers = all(isinstance(value, int) for each in lists for value in each)
        if others and are_numbers and _follows_from(steps, name, others):
            needless[name] = "is in the constraint"
    return needless


def _find_copies(steps: Sequence[Step], fields: Sequence[str]) -> dict[str, str]:
    """Return the fields whose long text another field always holds too."""
    copies: dict[str, str] = {}
    for name in reversed(fields):
        texts = [(_to_text(step.before.get(name)), step.before) for step in steps]
        if max((len(text) for text, _ in texts), default=0) < LONG_TEXT:
            continue
        for other in (each for each in fields if each != name and each not in copies):
            if all(text in _to_text(seen.get(other)) for text, seen in texts):
                copies[name] = f"is also in {other}"
                break
    return copies


def _to_text(value: JsonValue) -> str:
    """Write a value as JSON, a string without its quotes, so that it is found inside a list of messages."""
    text = "" if value is None else json.dumps(value, ensure_ascii=False)
    return text[1:-1] if isinstance(value, str) else text


def find_repeated(
    episodes: Sequence[Episode], fields: Sequence[str], system: str, has_history: bool
) -> list[str]:
    """Return the fields whose long text is in the system prompt, or would be in several messages."""

    def is_repeated(name: str, step: Step) -> bool:
        value = step.before.get(name)
        if len(_to_text(value)) < LONG_TEXT:
            return False
        is_said = isinstance(value, str) and value.strip() in system
        return is_said or (has_history and not step.is_last and value == step.after.get(name))

    steps = list_steps(episodes)
    return [name for name in fields if 2 * sum(is_repeated(name, step) for step in steps) > len(steps)]


def _value_before(name: str, step: Step) -> Hashable:
    return to_key(step.before, [name])


def _find_role(name: str, episodes: Sequence[Episode], steps: Sequence[Step], is_listed: bool) -> str | None:
    """Say what a varying field does, if that is something other than showing the present state."""
    moves = [step for step in steps if not step.is_last]
    pairs: list[tuple[Any, Any]] = [(step.before.get(name), step.after.get(name)) for step in moves]
    firsts = [observation_after(each, 0).get(name) for each in episodes]
    if is_listed and all(map(looks_like_id_or_time, firsts)) and len(set(firsts)) > len(firsts) / 2:
        return "is an id or a clock"
    if len(moves) < _ENOUGH_REPEATS:
        return None
    if all(isinstance(value, int | float) for pair in pairs for value in pair):
        changes = [round(after - before, 6) for before, after in pairs]
        if set(changes) in ({1}, {-1}) and firsts.count(firsts[0]) == len(firsts):
            return "counts turns"
        if any(changes) and changes == [round(step.reward, 6) for step in moves]:
            return "adds up the rewards"
    for other in sorted(moves[0].before.keys() - {name}):
        is_echo = all(step.after.get(name) == step.before.get(other) for step in moves)
        if is_echo and any(step.after.get(name) != step.after.get(other) for step in moves):
            return f"repeats the last {other}"
    is_action = all(step.after.get(name) in json.loads(step.reply).values() for step in moves)
    if is_action and name.startswith(("last_", "prev")):
        return "repeats the last action"
    return None


def _follows_from(steps: Sequence[Step], name: str, others: Sequence[str]) -> bool:
    values = defaultdict(set)
    for step in steps:
        values[to_key(step.before, others)].add(to_key(step.before, [name]))
    return all(len(each) == 1 for each in values.values())


def order_fields(episodes: Sequence[Episode], fields: Sequence[str]) -> list[str]:
    """Put what changes least in front, where prompts share it. Fields that change often keep their order."""
    steps = list_steps(episodes)

    def rank(name: str) -> tuple[bool, bool]:
        later = [step for step in steps if step.number]
        is_constant = len({to_key(step.before, [name]) for step in later or steps}) <= 1
        is_steady = all(step.before.get(name) == step.after.get(name) for step in later if not step.is_last)
        return not is_constant, not is_steady

    return sorted(fields, key=rank)


def find_sparse(episodes: Sequence[Episode], fields: Sequence[str]) -> list[str]:
    """Return the fields that are much shorter when written by the places that are not 0."""
    seen = [step.before for step in list_steps(episodes)]

    def length(write: Callable[[JsonValue], str], name: str) -> int:
        return sum(len(split_tokens(write(each.get(name)))) for each in seen)

    return [name for name in fields if length(sparse, name) < 0.75 * length(compact, name)]


def write_template(sparse_fields: Sequence[str]) -> str:
    """Return the usual `name: value` lines, in short form. A field's name goes in as an escaped string."""
    value = f"value | sparse if name in {list(sparse_fields)!a} else " if sparse_fields else ""
    return _TEMPLATE.replace("VALUE", f"{value}value | compact")


def find_openings(episodes: Sequence[Episode], fields: Sequence[str]) -> dict[str, list[JsonValue]]:
    """Return the fields that say something in the first observation alone, with their distinct values."""
    steps = list_steps(episodes)
    starts, later = [step for step in steps if not step.number], [step for step in steps if step.number]
    openings = {}
    for name in fields if later else []:
        firsts = {to_key(step.before, [name]): step.before.get(name) for step in starts}
        rest = {to_key(step.before, [name]): step.before.get(name) for step in later}
        if firsts.keys() & rest.keys() or LEGAL_KEY.fullmatch(name):
            continue
        is_gone = all(each in (None, "", [], {}) for each in rest.values())
        is_text = all(isinstance(each, str) for each in firsts.values())
        if is_gone or (is_text and (len(rest) == 1 or _has_own_words([*firsts.values()], [*rest.values()]))):
            openings[name] = list(firsts.values())
    for name, values in list(openings.items()):
        others = [each for each in fields if each not in openings]
        # It may only put into words what other fields go on showing. That needs cases that recur to tell.
        cases = {to_key(step.before, others) for step in starts}
        if 1 < len(values) <= len(cases) <= len(episodes) / 2 and _follows_from(starts, name, others):
            del openings[name]
    return openings


def _has_own_words(firsts: Sequence[JsonValue], rest: Sequence[JsonValue]) -> bool:
    """Whether most first texts share a word, such as "goal", that no later text has."""
    counts = Counter(word for text in firsts for word in set(_WORD.findall(str(text))))
    later = {word for text in rest for word in _WORD.findall(str(text))}
    return any(count > len(firsts) / 2 and word not in later for word, count in counts.items())


def find_history(episodes: Sequence[Episode], fields: Sequence[str]) -> tuple[int, str]:
    """Return the fewest earlier turns that a prompt needs, and why."""
    if all(len(each.turns) == 1 for each in episodes):
        return 0, "Every episode was one turn long."
    transitions = Transitions(episodes, fields)
    shares = [transitions.explained_by_history(turns) for turns in range(1, defaults.MAX_HISTORY + 1)]
    if best := max(shares):
        turns = 1 + [share > 0 and share >= best - _NEARLY_AS_GOOD for share in shares].index(True)
        return turns, "One observation and action gave different results, and earlier turns explain why."
    if goals := [name for name, values in find_openings(episodes, fields).items() if len(values) > 1]:
        return 1, f"What {', '.join(goals)} says at the start differs by case, and is not said again."
    if transitions.vary:
        return 0, "Results vary, but earlier turns do not explain how, so the latest observation is enough."
    if transitions.repeats < _ENOUGH_REPEATS:
        return 0, "Observations seldom recurred, and none showed a sign of hidden state."
    return 0, f"One observation and action always led to the same place, in {transitions.repeats:,} repeats."


def count_distinct_tokens(texts: Sequence[str]) -> int:
    """Count the tokens of these texts, with each shared prefix once."""
    prefixes: set[int] = set()
    for text in set(texts):
        prefixes.update(accumulate(split_tokens(text), lambda path, token: hash((path, token)), initial=0))
    return len(prefixes)
