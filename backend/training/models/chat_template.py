"""Fitting messages to a tokenizer's chat template, and finding how the template opens and ends a reply."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import TemplateError

from rollboard.backend.core.episodes import Message
from rollboard.backend.core.reasoning import THINK_END, THINK_START, strip_thinking

logger = logging.getLogger(__name__)

_MARK = "Rollboard's answer"
_OPENING = re.compile(rf"{THINK_START}\s*\Z")
_OPENING_TOKENS = 16


def set_template_arguments(tokenizer: Any, arguments: Mapping[str, object]) -> None:
    """Write the arguments into the chat template as its defaults.

    They then hold wherever the template goes: in every prompt, in an export, and on a server that loads it.
    """
    if not arguments:
        return
    given = tokenizer.chat_template
    if unread := [name for name in arguments if not re.search(rf"\b{name}\b", str(given))]:
        logger.warning("sampling.chat_template_kwargs: the chat template has no %s.", " or ".join(unread))
    defaults = "".join(
        f"{{% if {name} is not defined %}}{{% set {name} = {json.dumps(value, ensure_ascii=False)} %}}"
        "{% endif %}\n"
        for name, value in arguments.items()
    )

    def with_defaults(template: str) -> str:
        return defaults + template.removeprefix(defaults)

    is_one = isinstance(given, str)
    tokenizer.chat_template = (
        with_defaults(given) if is_one else {name: with_defaults(each) for name, each in given.items()}
    )


def open_replies_with(tokenizer: Any, opening: str) -> None:
    """Make the chat template end each prompt in `opening`, in exports too."""
    ending = f"{{% if add_generation_prompt %}}{opening}{{% endif %}}"
    if opening and isinstance(tokenizer.chat_template, str):
        tokenizer.chat_template = tokenizer.chat_template.rstrip("\n").removesuffix(ending) + ending


def open_reasoning(tokenizer: Any, prompt: list[int]) -> str:
    """Return the `<think>` tag that the prompt ends in, with any line break after it, or else ""."""
    found = _OPENING.search(tokenizer.decode(prompt[-_OPENING_TOKENS:]))
    return found[0] if found else ""


def fit_reply(opening: str, reply: str) -> tuple[str, str]:
    """Fit a written reply to a prompt that ends in `opening`, as `open_reasoning` found it.

    Returns the text that must first close the reasoning, and the reply without a second opening tag.
    """
    if not opening:
        return "", reply
    if reply.lstrip().startswith(THINK_START):
        return "", reply.lstrip().removeprefix(THINK_START).lstrip()
    if THINK_END in reply and strip_thinking(reply) != reply:
        return "", reply
    return THINK_END if opening == THINK_START else f"\n{THINK_END}\n\n", reply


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
