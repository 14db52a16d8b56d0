"""Telling a reply's reasoning, in `<think>` tags, from its answer.

Parsers, graders and agents all get their text from here, so a draft is never played or graded. Where a chat
template opens the reasoning in the prompt, a local model's reply is stored with that tag in front.
"""

import json
import re
from contextlib import suppress

THINK_START, THINK_END = "<think>", "</think>"
_MAX_BLOCKS = 32  # Each may scan the rest of the reply. One with more has no answer.
_BEFORE_JSON = re.compile(r"\s*(?:(?:<tool_call>|```(?:json)?)\s*)?(?=\{)")


def split_reasoning(reply: str) -> tuple[str, str]:
    """Return a reply's reasoning, without tags, and its answer: the text after the last closing tag.

    A closing tag counts without an opening one, which may have been in a server's prompt. Reasoning that is
    never closed is no answer. Tags inside the JSON object that an answer begins with are data.
    """
    start = 0
    for _ in range(_MAX_BLOCKS):
        free = _skip_json(reply, start)
        if (closed := reply.find(THINK_END, free)) < 0:
            end = opened if (opened := reply.find(THINK_START, free)) >= 0 else len(reply)
            answer = reply[start:end]
            return _without_tags(reply[:start] + reply[end:]), answer.lstrip() if start else answer
        start = closed + len(THINK_END)
    return _without_tags(reply), ""


def strip_thinking(reply: str) -> str:
    """Return a reply's answer, which is empty if the reply never left its reasoning."""
    return split_reasoning(reply)[1]


def _without_tags(text: str) -> str:
    return text.replace(THINK_START, "").replace(THINK_END, "").strip()


def _skip_json(text: str, start: int) -> int:
    if found := _BEFORE_JSON.match(text, start):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text, found.end())[1]
    return start
