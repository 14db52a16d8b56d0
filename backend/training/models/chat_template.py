"""Fitting messages to a tokenizer's chat template, and finding how the template ends a turn."""

from collections.abc import Iterator
from typing import Any

from jinja2 import TemplateError

from rollboard.backend.core.episodes import Message

_MARK = "Rollboard's answer"


def prompt_forms(messages: list[Message]) -> Iterator[list[Message]]:
    """Yield the messages as they are, then in forms that stricter templates accept.

    Some templates want roles to alternate, and some take no system message. Every form keeps all the text.
    """
    yield messages
    yield _alternate_roles(messages, keeps_system=True)
    yield _alternate_roles(messages, keeps_system=False)


def prompt_ids(tokenizer: Any, messages: list[Message]) -> list[int]:
    """Tokenize the first form of the prompt that the template accepts.

    Raises the template's TemplateError if it accepts none.
    """
    for form in prompt_forms(messages):
        try:
            return _apply_template(tokenizer, form)
        except TemplateError as error:
            refusal = error
    raise refusal


def template_accepts(tokenizer: Any, messages: list[Message]) -> bool:
    try:
        _apply_template(tokenizer, messages)
    except TemplateError:
        return False
    return True


def turn_closing_ids(tokenizer: Any) -> list[int]:
    """Return the special tokens that the template writes after the last reply."""
    exchange = [Message(role="user", content="Hello"), Message(role="assistant", content=_MARK)]
    try:
        after = tokenizer.apply_chat_template(exchange, tokenize=False).partition(_MARK)[2]
    except TemplateError:
        return []
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return [each for each in tokenizer.encode(after, add_special_tokens=False) if each in special]


def _apply_template(tokenizer: Any, messages: list[Message]) -> list[int]:
    return list(
        tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=True, return_dict=False)
    )


def _alternate_roles(messages: list[Message], keeps_system: bool) -> list[Message]:
    """Join neighbouring messages of one role.

    A system message becomes the user's, unless `keeps_system` is set and it opens the prompt.
    """
    turns: list[tuple[str, list[str]]] = []
    for message in messages:
        keeps_system = keeps_system and message["role"] == "system"
        role = "user" if message["role"] == "system" and not keeps_system else message["role"]
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].append(message["content"])
    return [Message(role=role, content="\n\n".join(filter(None, texts))) for role, texts in turns]
