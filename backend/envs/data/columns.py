"""Working out what each column of a dataset holds, from the settings and the usual names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.templates import find_variables
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.cells import conversation_cell, find_matches, get_cell
from rollboard.backend.envs.data.choices import find_choice_columns
from rollboard.backend.envs.data.rows import Row

_STANDARD_NAMES = {
    "question": ("question", "problem", "prompt", "messages", "instruction", "query", "input"),
    "answer": (
        *("answer", "final_answer", "expected_answer", "gold", "ground_truth"),
        *("target", "label", "output", "response", "completion"),
    ),
    "solution": ("solution",),
    "schema": ("schema", "json_schema"),
}
# These count only where no column has a standard name.
_RARER_NAMES = {
    "question": ("conversations", "conversation", "question.stem"),
    "answer": ("reward_model.ground_truth", "answer_key", "correct_answer", "answer_index", "correct"),
}
_BEFORE_THE_QUESTION = ("instruction", "context", "passage", "article", "story", "paragraph", "body")
_AFTER_THE_QUESTION = ("input",)
_MAX_NAMES_SHOWN = 30
_MAX_DEPTH = 3


@dataclass
class Layout:
    """Which columns make up a dataset's prompts and references."""

    parts: dict[str, str]  # The column of the question, answer, solution and schema, where there is one.
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    system: list[str] = field(default_factory=list)  # At most one.
    variables: dict[str, str] = field(default_factory=dict)  # The column behind each of the template's.

    @property
    def used(self) -> list[str]:
        shown = [*self.system, *self.before, *self.variables.values(), *self.after, *self.choices]
        return [*shown, *self.parts.values()]

    def is_used(self, name: str) -> bool:
        """Return whether a column, or something nested in it, is read."""
        return bool(find_matches([part for each in self.used for part in (each, each.split(".")[0])], [name]))


def choose_layout(row: Row, settings: DatasetSettings) -> Layout:
    """Work out the layout from a file's first row.

    A column named in the settings is taken first; the others are guessed from their names. Raises BadInput if
    a required part has no column, or if several columns could hold a part.
    """
    names = list(_column_names(row.cells))
    layout = Layout(_named_parts(names, settings), variables=_template_columns(row, settings))

    def free() -> list[str]:
        return [each for each in names if each not in layout.used]

    def guess(part: str, found: Sequence[str]) -> None:
        if part not in layout.parts and len(found) > 1:
            raise BadInput(
                f"{' or '.join(map(repr, found))} could hold the {part}. Set dataset.{part}_column."
            )
        layout.parts |= {part: found[0]} if found and part not in layout.parts else {}

    if settings.template is None:
        guess("question", _question_candidates(free(), settings.whole_question))
    for part in ("answer", "solution", *(["schema"] if _needs_schema(settings) else [])):
        # A template's columns count too, so that one that shows the answer is refused.
        guess(part, find_matches([*free(), *layout.variables.values()], _STANDARD_NAMES[part]))
    question = layout.parts.get("question")
    conversation = conversation_cell(row, question) if question else None
    if settings.whole_question and conversation is None:
        layout.choices = find_choice_columns(row, free())
        layout.system = find_matches(free(), ["system"])[:1] if settings.system is None else []
    if settings.whole_question and question and conversation is None:
        layout.before = _text_columns(row, free(), _BEFORE_THE_QUESTION)
        layout.after = _text_columns(row, free(), _AFTER_THE_QUESTION)
    if settings.compares_answers:
        if layout.choices or "solution" not in layout.parts:
            guess("answer", find_matches(free(), _RARER_NAMES["answer"]))
        guess("answer", [layout.parts["solution"]] if "solution" in layout.parts else [])
        guess("answer", [each for each in free() if _is_nested_answer(each)])
        # A is also the first of several choices, and Answers often holds a list of right ones.
        last = ("answers", "a") if find_matches([question or ""], ["q"]) else ("answers",)
        guess("answer", _text_columns(row, free(), last))
    elif settings.grader == "judge" and "answer" in layout.parts:  # An example of a good reply.
        layout.parts.setdefault("solution", layout.parts["answer"])
    _check(layout, names, settings, bool(conversation and conversation[-1]["role"] == "assistant"))
    return layout


def is_known_column(column: str, settings: DatasetSettings) -> bool:
    """Return whether a column is named in the settings or has a standard name."""
    named = [*_settings_by_part(settings).values(), *find_variables(settings.template or "")]
    standard = (name for names in _STANDARD_NAMES.values() for name in names)
    return bool(find_matches([column], [*filter(None, named), *standard]))


def _column_names(cells: Mapping[str, object], prefix: str = "", depth: int = 1) -> Iterator[str]:
    for name, value in cells.items():
        yield prefix + name
        if isinstance(value, Mapping) and depth < _MAX_DEPTH:
            yield from _column_names(value, f"{prefix}{name}.", depth + 1)


def _settings_by_part(settings: DatasetSettings) -> dict[str, str | None]:
    return {part: getattr(settings, f"{part}_column") for part in _STANDARD_NAMES}


def _needs_schema(settings: DatasetSettings) -> bool:
    return settings.grader == "json_schema" and settings.json_schema is None


def _named_parts(names: Sequence[str], settings: DatasetSettings) -> dict[str, str]:
    parts = {}
    for part, name in _settings_by_part(settings).items():
        if name is None:
            continue
        if not (found := [name] if name in names else find_matches(names, [name])):
            raise BadInput(f"it has no column {name!r} (dataset.{part}_column). {_listing(names)}")
        if len(found) > 1:
            raise BadInput(
                f"{' or '.join(map(repr, found))} could hold the {part}. Set dataset.{part}_column."
            )
        parts[part] = found[0]
    return parts


def _template_columns(row: Row, settings: DatasetSettings) -> dict[str, str]:
    by_variable = {re.sub(r"\W", "_", name.strip()): name for name in row.cells}
    columns = {}
    for variable in find_variables(settings.template or ""):
        if not (found := [variable] if variable in by_variable else find_matches(by_variable, [variable])):
            raise BadInput(f"it has no column {variable!r} (dataset.template). {_listing([*by_variable])}")
        columns[variable] = by_variable[found[0]]
    return columns


def _question_candidates(names: Sequence[str], is_whole: bool) -> list[str]:
    found = find_matches(names, _STANDARD_NAMES["question"])
    found = [each for each in found if f"{each}.stem" not in names]
    for beside in ("input", "instruction") if is_whole else ():  # Beside another, each is part of it.
        found = [each for each in found if not find_matches([each], [beside])] or found
    return found or find_matches(names, _RARER_NAMES["question"]) or find_matches(names, ("questions", "q"))


def _text_columns(row: Row, names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    found = [each for name in wanted for each in find_matches(names, [name])]
    return [each for each in found if not isinstance(get_cell(row, each), list | dict)]


def _is_nested_answer(name: str) -> bool:
    _, dot, last = name.rpartition(".")
    return bool(dot and find_matches([last], ("answer", "final_answer", "gold", "ground_truth")))


def _check(layout: Layout, names: Sequence[str], settings: DatasetSettings, ends_with_answer: bool) -> None:
    required = {
        "question": settings.template is None,
        "answer": settings.compares_answers and not ends_with_answer,
        "schema": _needs_schema(settings),
    }
    for part, is_needed in required.items():
        if is_needed and part not in layout.parts:
            raise BadInput(
                f"no column has a usual name for the {part}. Set dataset.{part}_column. {_listing(names)}"
            )
    for part in ("answer", "solution"):
        if (column := layout.parts.get(part)) in layout.variables.values():
            raise BadInput(
                f"dataset.template shows {column!r}, which holds the {part}. Leave it out, or name another "
                f"column as dataset.{part}_column."
            )
    if settings.grader == "regex" and not settings.compares_answers and "answer" in layout.parts:
        raise BadInput(
            f"dataset.pattern has no group, so nothing would be compared with {layout.parts['answer']!r}. "
            "Put (parentheses) around the answer, or name that column as dataset.solution_column."
        )


def _listing(names: Sequence[str]) -> str:
    return f"Its columns are: {', '.join(repr(each[:60]) for each in names[:_MAX_NAMES_SHOWN])}."
