"""Read an evaluation table, which has a row for each episode, as policies to compare."""

import hashlib
import json
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from rollboard.backend.core.episodes import Episode, JsonObject, Reply, Scenario, Turn
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import MAX_REWARD, as_text
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.numbers import NotANumber, NumberParser, is_missing
from rollboard.backend.integrations.importers.parsed import MAX_EPISODES, ParsedEpisode, ParsedRun
from rollboard.backend.integrations.importers.sources import Source
from rollboard.backend.integrations.metric_names import metric_name, normalize
from rollboard.backend.schemas.events import PlayedEpisode

_MAX_POLICIES = 100
_MAX_SCENARIOS = 50  # With more distinct case ids than this, they are not used as scenario names.
_MAX_EXTRA_COLUMNS = 20
_TRUE = ("true", "yes", "y", "t", "success", "pass", "passed", "wahr", "vrai")
_FALSE = ("false", "no", "n", "f", "failure", "fail", "failed", "falsch", "faux")
_ONLY_IN_TABLES = set(names.TABLE_NAMES) - {"reward"}


def is_table(head: Sequence[Row], mapping: Mapping[str, str]) -> bool:
    """Tell an evaluation table from a training log, by its first rows and the user's mapping.

    A log has a step, or a metric that only training measures.
    """
    if mapping.keys() & _ONLY_IN_TABLES or "step" in mapping:
        return "step" not in mapping
    columns = {name for row in head for name in row.cells}
    has = {part for part, candidates in names.TABLE_NAMES.items() if names.find_column(candidates, columns)}
    if any(metric_name(each) in names.TRAINING_ONLY for each in columns):
        return False
    if (step := names.find_column(names.STEP_NAMES, columns)) is None:
        return bool(has & {"policy", "case", "seed", "success"})
    if normalize(step) in ("steps", "episode"):  # An episode's length, or its number.
        return bool(has & {"policy", "case"}) or {"seed", "success"} <= has
    steps = [str(row.cells.get(step)) for row in head]
    return "case" in has and len(set(steps)) < len(steps)


def read_table(source: Source, rows: Iterable[Row], mapping: Mapping[str, str]) -> ParsedRun:
    """Return one run with a held-out episode for each row.

    Rows of the same case and seed get the same key, so that policies are compared in pairs, across files too.
    A row with an error or without a reward is unscored.
    """
    table = _normalize_rows(rows)
    columns = list(dict.fromkeys(name for row in table for name in row.cells))
    parts = _choose_columns(columns, mapping)
    others = [each for each in columns if each not in parts.values() and not names.is_bookkeeping(each)]
    parser = _RowParser(source.numbers, parts, others)
    settings: JsonObject = {f"{part} column": column for part, column in parts.items()}
    run = ParsedRun(f"evaluation table, {source.format}", settings=settings)
    parsed = [parser.episode(row) for row in table]
    spellings = _commonest_spellings(policy for policy, *_ in parsed)
    if (count := len(set(spellings.values()))) > _MAX_POLICIES:
        raise BadInput(
            f"the column {parts['policy']!r} names {count:,} policies, and the limit is "
            f"{_MAX_POLICIES}. If another column holds the policy, give --column policy=COLUMN."
        )
    kinds = defaultdict(set)
    for _, case, episode in parsed:
        kinds[case].add(episode.scenario.name)
    repeats_across_kinds = any(len(each) > 1 for each in kinds.values())
    is_few = "case" in parts and len(kinds) <= _MAX_SCENARIOS
    # With nothing to identify a case, the keys are salted so that no row pairs with another.
    salt = "" if parts.keys() & {"case", "seed", "prompt"} else _hash([row.cells for row in table])
    for number, (policy, case, episode) in enumerate(parsed):
        kind, seed = episode.scenario.name, episode.scenario.seed
        identity = [salt, number] if salt else [case, seed]
        if repeats_across_kinds and not salt:
            identity.append(kind)
        name = kind or (case if is_few else "all")
        episode.scenario = Scenario(name=name, seed=seed, reset_arguments={"case": case} if case else {})
        played = PlayedEpisode(episode=episode)
        run.episodes.append(ParsedEpisode("held_out", spellings[policy], 0, played, _hash(identity)))
    run.notes = _build_notes(parts, [episode for *_, episode in parsed], bool(salt))
    return run


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def _normalize_rows(rows: Iterable[Row]) -> list[Row]:
    table = []
    for place, cells in islice(rows, MAX_EPISODES + 1):
        table.append(Row(place, named := {normalize(name): cell for name, cell in cells.items()}))
        if len(named) < len(cells):
            raise BadInput(f"{place} has two columns whose names differ only in spelling. Rename one.")
    if len(table) > MAX_EPISODES:
        raise BadInput(f"it has more than {MAX_EPISODES:,} episodes. Split it by policy.")
    return table


def _choose_columns(columns: list[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Map each part of an episode that the table has, such as "reward", to its column."""
    if unknown := mapping.keys() - names.TABLE_NAMES.keys():
        raise BadInput(
            f"a table of episodes has no {min(unknown)[:60]!r}. Use {', '.join(names.TABLE_NAMES)}."
        )
    parts = names.resolve_mapping(mapping, columns)
    for part, candidates in names.TABLE_NAMES.items():
        if part not in parts and (found := names.find_column(candidates, set(columns) - set(parts.values()))):
            parts[part] = found
    if not parts.keys() & {"reward", "success"}:
        raise BadInput(
            f"no column has a usual name for the reward or for success. {names.format_columns(columns)} "
            "Name one with --column reward=COLUMN, or under Map the columns."
        )
    return parts


def _commonest_spellings(policies: Iterable[str | None]) -> dict[str | None, str | None]:
    """Map each policy's name to its commonest spelling, so that `Base` and `base` are one policy."""
    ranked = [each for each, _ in Counter(policies).most_common()]
    commonest = {(each or "").casefold(): each for each in reversed(ranked)}
    return {each: commonest[(each or "").casefold()] for each in ranked}


def _build_notes(parts: Mapping[str, str], episodes: Sequence[Episode], is_unpaired: bool) -> list[str]:
    unscored = sum(each.outcome == "unscored" for each in episodes)
    notes = {
        f"{unscored:,} of {len(episodes):,} rows have no reward, or name an error. They are unscored: "
        "counted, and left out of every mean.": unscored,
        "It has no column of rewards, so a success counts 1 and a failure 0.": "reward" not in parts,
        "It has no column for success. Neither done nor a high reward is taken for it.": "success"
        not in parts,
        "It has no column for the case or the seed, so its policies are compared unpaired.": is_unpaired,
    }
    return [note for note, applies in notes.items() if applies]


class _RowParser:
    def __init__(self, numbers: NumberParser, parts: Mapping[str, str], others: Sequence[str]) -> None:
        self._numbers, self._parts = numbers, parts
        self._extra_columns = [each for each in others if each != "episode"][:_MAX_EXTRA_COLUMNS]

    def episode(self, row: Row) -> tuple[str | None, str, Episode]:
        """Return a row's policy, case and episode."""
        try:
            return self._episode({part: row.cells.get(column) for part, column in self._parts.items()}, row)
        except BadInput as error:
            raise BadInput(f"{row.place}: {error}") from None

    def _episode(self, cells: Mapping[str, Any], row: Row) -> tuple[str | None, str, Episode]:
        success = self._success(cells.get("success"))
        reward = self._number("reward", cells["reward"]) if "reward" in cells else success
        episode = Episode(
            scenario=Scenario(name=_to_label(cells.get("scenario")), seed=self._seed(cells)),
            stop_reason="done",
            success=success,
            rewards={"total": float(reward or 0)},
            columns=self._extra_numbers(row),
        )
        prompt, reply = (as_text(cells.get(part) or "") for part in ("prompt", "reply"))
        if prompt or reply:
            messages = [{"role": "user", "content": prompt}] if prompt else []
            episode.turns = [Turn(prompt=messages, reply=Reply(text=reply))]
        if error := _error_text(cells.get("error")):
            episode.mark_unscored("environment_error", f"The table gives the error: {error}")
        elif reward is None or not abs(reward) <= MAX_REWARD:
            episode.mark_unscored("grader_error", "The table gives no finite reward.")
        policy, case = (self._required(part, cells) for part in ("policy", "case"))
        return policy, case or ("" if "seed" in cells or not prompt else _hash(prompt)), episode

    def _required(self, part: str, cells: Mapping[str, Any]) -> str | None:
        if part in cells and not _to_label(cells[part]):
            raise BadInput(f"there is nothing under {self._parts[part]!r}. Fill it in, or remove the row.")
        return _to_label(cells[part]) if part in cells else None

    def _number(self, part: str, cell: object) -> float | None:
        try:
            return float(cell) if isinstance(cell, bool) else self._numbers.read(cell, part == "seed")
        except NotANumber:
            raise BadInput(f"{str(cell)[:40]!r} under {self._parts[part]!r} is not a number.") from None

    def _seed(self, cells: Mapping[str, Any]) -> int:
        cell = cells.get("seed")
        if (text := str(cell).strip()).isascii() and text.isdigit() and len(text) < 20 and int(text) < 2**63:
            return int(text)  # A float would round a long one.
        seed = self._number("seed", cell) or 0.0
        if not (math.isnan(seed) or (abs(seed) < 2**53 and seed.is_integer())):
            raise BadInput(f"the seed {text[:40]} is not a whole number below 2 to the 63rd.")
        return 0 if math.isnan(seed) else int(seed)

    def _success(self, cell: object) -> bool | None:
        if (word := str(cell).strip().lower()) in (*_TRUE, *_FALSE):
            return word in _TRUE
        with suppress(NotANumber):
            if (value := self._numbers.read(cell)) is None or math.isnan(value):
                return None
            if value in (0, 1):
                return bool(value)
        raise BadInput(f"{word[:40]!r} under {self._parts['success']!r} is neither true nor false.")

    def _extra_numbers(self, row: Row) -> dict[str, float]:
        counts = {}
        for name in self._extra_columns:
            with suppress(NotANumber, BadInput):
                value = self._numbers.read(row.cells.get(name))
                if value is not None and abs(value) <= MAX_REWARD:
                    counts["turns" if name in ("steps", "num_steps") else name] = value
        return counts


def _to_label(cell: object) -> str:
    """Return a cell as a name. The id 7 is the same as a number, as text and as a data frame's 7.0."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    text = " ".join(unicodedata.normalize("NFC", as_text(cell)).split())[:200]
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def _error_text(cell: object) -> str:
    text = "" if is_missing(cell) else _to_label(cell)
    with suppress(NotANumber, BadInput):
        NumberParser().read(text)
        return text if text == "1" else ""  # Any other number is a measurement.
    return "" if text.lower() in (*_FALSE, "ok", "[]", "{}") else text
