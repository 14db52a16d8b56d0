"""Transcripts: a warm start's stored examples, from a user's file or an earlier run's episodes.

The runner reads the source when it admits a run, and keeps a copy in that run's folder. The job reads only
the copy, so the source may change or go. Nothing here needs torch.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rollboard.backend.config.warm_start import TRANSCRIPT_SUFFIXES
from rollboard.backend.core.episodes import EXPLORATION, Episode, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import RunFolder
from rollboard.backend.envs.data.questions import Question, question_identity
from rollboard.backend.envs.data.rows import Row, WrittenNumber
from rollboard.backend.envs.data.text_files import json_document, json_rows
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.agents.chat_request import ChatError, parse_chat_request

MAX_CHARACTERS = 50_000_000  # Of a run's copy, which the runner and the job hold in memory.
_FORMS = '{"messages": [...]}, {"prompt": ..., "completion": ...} or an episode that Rollboard exported'


class Transcript(BaseModel):
    """A conversation. Each message that `replies` indexes is an example, with those before as its prompt."""

    messages: list[Message]
    replies: list[int]
    scenario: Scenario | None = None  # Only an episode says which case it was.


def copy_path(folder: RunFolder) -> Path:
    """Return where a run keeps its transcripts, as JSON Lines."""
    return folder.path / "warm-start.jsonl"


def parse_copy(text: str) -> list[Transcript]:
    return [Transcript.model_validate_json(line) for line in text.split("\n") if line]


def count_examples(transcripts: Iterable[Transcript]) -> int:
    return sum(len(each.replies) for each in transcripts)


def episode_lines(episode: Episode) -> Iterator[str]:
    """Yield a line of a copy for each accepted turn, since a turn's prompt need not hold the turns before."""
    scenario = episode.scenario.model_copy(update={"prefix": [], "state_hash": None})
    for turn in episode.accepted_turns:
        is_detour = turn.player == EXPLORATION and not turn.advantage
        # The way to a stored state has no prompts.
        if turn.prompt and turn.reply.text.strip() and not is_detour:
            messages = [*turn.prompt, Message(role="assistant", content=turn.reply.text)]
            yield _line(Transcript(messages=messages, replies=[len(turn.prompt)], scenario=scenario))


def read_file(path: Path) -> str:
    """Read a user's file of transcripts, and return the text of a run's copy.

    Raises BadInput, with the row's place, for a row of any other form, and if no row gives an example.
    """
    if not path.is_file():
        raise BadInput("there is no such file on the runner.")
    if path.suffix.lower() not in TRANSCRIPT_SUFFIXES:
        raise BadInput(f"its name must end in one of: {', '.join(TRANSCRIPT_SUFFIXES)}.")
    lines: list[str] = []
    played: set[str] = set()  # A group's episodes often repeat each other.
    characters, has_episodes = 0, False
    for place, given in _rows(path):
        cells = _cells(given)
        if isinstance(cells.get("episode"), dict):
            new = [each for each in _exported_lines(place, cells) if each not in played]
            played.update(new)
            has_episodes = True
        else:
            new = _conversation_lines(place, cells)
        lines += new
        if (characters := characters + sum(map(len, new))) > MAX_CHARACTERS:
            raise BadInput(f"it has over {MAX_CHARACTERS:,} characters of examples. Cut it before {place}.")
    if not lines:
        raise BadInput(
            "it has no successful training episode. Export those with "
            "`rollboard replay RUN --split train --jsonl FILE`."
            if has_episodes
            else "it has no assistant's reply to learn from."
        )
    return "".join(lines)


def without_evaluated_cases(transcripts: Sequence[Transcript], task: Task) -> list[Transcript]:
    """Return the transcripts that are of none of the task's validation and held-out cases.

    An episode is known by its scenario. Where the cases are questions, any transcript is also known by what
    its user asks, whatever the letter case, the spacing and the system prompt.
    """
    cases = [*task.validation, *task.held_out]
    identities, resets = set(map(task.identity, cases)), set(map(_reset, cases))
    questions = set(map(_question, cases)) - {()} if task.identity is question_identity else set()
    lengths = set(map(len, questions))

    def is_evaluated(transcript: Transcript) -> bool:
        asked, case = _asked(transcript.messages), transcript.scenario
        if any(asked[at : at + length] in questions for length in lengths for at in range(len(asked))):
            return True
        return case is not None and (_reset(case) in resets or identity_in(task, case) in identities)

    return [each for each in transcripts if not is_evaluated(each)]


def require_trainable(transcripts: Sequence[Transcript], task: Task) -> list[Transcript]:
    """Do `without_evaluated_cases`, and raise BadInput if that leaves none."""
    if kept := without_evaluated_cases(transcripts, task):
        return kept
    raise BadInput(
        f"warm_start.source: all {count_examples(transcripts):,} of its examples are of this task's "
        "validation or held-out cases, which are never trained on."
    )


def identity_in(task: Task, scenario: Scenario) -> str:
    """Return `task.identity` of a scenario that may be another task's."""
    try:
        return task.identity(scenario)
    except (LookupError, ValueError):
        return scenario.key


def _reset(scenario: Scenario) -> str:
    """Return what an environment is told of a case. The name is only a label, which a user may change."""
    return json.dumps([scenario.seed, scenario.reset_arguments], sort_keys=True)


def _question(scenario: Scenario) -> tuple[str, ...]:
    prompt = Question.model_validate(scenario.reset_arguments).prompt
    return _asked([Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt)


def _asked(messages: Iterable[Message]) -> tuple[str, ...]:
    texts = (" ".join(each["content"].casefold().split()) for each in messages if each["role"] == "user")
    return tuple(filter(None, texts))


def _line(transcript: Transcript) -> str:
    return transcript.model_dump_json(exclude_defaults=True) + "\n"


def _rows(path: Path) -> Iterable[Row]:
    if path.suffix.lower() == ".json":
        # One conversation alone would pass for a wrapped list of rows.
        with suppress(BadInput):
            document = json_document(path)
            if isinstance(document, dict) and _cells(document).keys() & {"messages", "prompt", "episode"}:
                return [Row("the conversation", document)]
    return json_rows(path)


def _cells(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name.strip().lower(): value for name, value in row.items() if value is not None}


def _exported_lines(place: str, cells: Mapping[str, Any]) -> list[str]:
    try:
        episode = Episode.model_validate(cells["episode"])
        return list(episode_lines(episode)) if episode.success and cells.get("split") == "train" else []
    except ValueError:
        raise BadInput(f"{place} is not an episode as Rollboard exports it.") from None


def _conversation_lines(place: str, cells: Mapping[str, Any]) -> list[str]:
    """Read a row in one of TRL's forms. As there, the assistant's turns within a prompt are not learnt."""
    prompt: object
    if "messages" in cells:
        prompt, completion = [], cells["messages"]
    elif cells.keys() >= {"prompt", "completion"}:
        prompt = _as_messages(cells["prompt"], "user")
        completion = _as_messages(cells["completion"], "assistant")
    else:
        raise BadInput(f"{place} is not {_FORMS}. It has: {', '.join(cells)[:200] or 'nothing'}.")
    if not (isinstance(prompt, list) and isinstance(completion, list)):
        raise BadInput(f'{place}: give messages as a list of {{"role": ..., "content": ...}}.')
    given = [*prompt, *completion]
    try:
        # Tool calls and results become the text that an agent program's would.
        body = json.dumps({"messages": given, "tools": cells.get("tools")})
        messages = parse_chat_request(body.encode()).messages
    except ChatError as error:
        raise BadInput(f"{place}: {error.message}") from None
    if blank := [each for each in given if each.get("content") is None and not each.get("tool_calls")]:
        raise BadInput(f"{place} has a message from the {blank[0]['role']} with no `content`.")
    # TRL marks an unwanted completion with its label, and OpenAI's format an unwanted turn with its weight.
    wanted = [
        index >= len(prompt) and each.get("weight") != 0 and cells.get("label") is not False
        for index, each in enumerate(given)
        if each["role"] == "assistant"
    ]
    turns = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
    replies = [
        index
        for index, is_wanted in zip(turns, wanted, strict=True)
        if is_wanted and index and messages[index]["content"].strip()
    ]
    return [_line(Transcript(messages=messages, replies=replies))] if replies else []


def _as_messages(cell: object, role: str) -> object:
    if isinstance(cell, WrittenNumber):
        cell = cell.text
    return [{"role": role, "content": str(cell)}] if type(cell) in (str, int) else cell
