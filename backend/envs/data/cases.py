"""Turning one row of a dataset into a scenario: its prompt, and the reference that it is graded against."""

from pydantic import JsonValue

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.templates import InvalidTemplate, compile_template, render
from rollboard.backend.core.episodes import JsonObject, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.cells import as_text, check_text, conversation_cell, get_cell, text_cell
from rollboard.backend.envs.data.choices import Choices
from rollboard.backend.envs.data.columns import Layout
from rollboard.backend.envs.data.rows import Row


def to_scenario(
    number: int, row: Row, layout: Layout, choices: Choices | None, settings: DatasetSettings
) -> Scenario:
    """Return the row's scenario. Its reference has a solution only if the row gives one of its own."""
    reference: JsonObject = {
        part: text_cell(row, name) for part, name in layout.parts.items() if part != "question"
    }
    column = layout.parts.get("question")
    if column is None or (messages := conversation_cell(row, column)) is None:
        text = _write_question(row, layout, choices, settings)
        system = "".join(as_text(row, each) for each in layout.system)
        if not system.strip():
            return Scenario(
                name="question", seed=number, reset_arguments={"prompt": text}, reference=reference
            )
        system = check_text(system, row, layout.system[0])
        messages = [Message(role="system", content=system), Message(role="user", content=text)]
    elif messages[-1]["role"] == "assistant":
        reply = check_text(messages.pop()["content"], row, f"{column}'s last message")
        reference.setdefault("solution", reply)
        if settings.compares_answers:
            reference.setdefault("answer", reply)
    if not messages or messages[-1]["role"] != "user":
        raise BadInput(f"{row.place}: {column!r} must end with the user's message, or with one reply to it.")
    if settings.compares_answers and "answer" not in reference:
        raise BadInput(f"{row.place}: {column!r} does not end with the answer, as the first row's does.")
    if messages[0]["role"] == "system" and settings.system is not None:
        raise BadInput(f"{row.place} has its own system message. Leave dataset.system out.")
    prompt: list[JsonValue] = [{"role": each["role"], "content": each["content"]} for each in messages]
    return Scenario(name="question", seed=number, reset_arguments={"prompt": prompt}, reference=reference)


def _write_question(row: Row, layout: Layout, choices: Choices | None, settings: DatasetSettings) -> str:
    column = layout.parts.get("question", "dataset.template")
    question = _fill(settings.template, row, layout) if settings.template else text_cell(row, column)

    def beside(columns: list[str]) -> list[str]:
        texts = [as_text(row, each) for each in columns]
        # Some files keep a passage both in its own column and in the question. A short text may just recur.
        return [each for each in texts if each.strip() and not (len(each) > 40 and each.strip() in question)]

    parts = [*beside(layout.before), question, *beside(layout.after), *([choices.write()] if choices else [])]
    return check_text("\n\n".join(parts), row, column)


def _fill(template: str, row: Row, layout: Layout) -> str:
    values: dict[str, object] = {}
    for variable, column in layout.variables.items():
        cell = get_cell(row, column)
        values[variable] = cell if isinstance(cell, list | dict | int) else as_text(row, column)
    try:
        return check_text(render(compile_template(template, tuple(values)), values), row, "dataset.template")
    except InvalidTemplate as error:
        raise BadInput(f"{row.place}: dataset.template failed: {error}.") from None
