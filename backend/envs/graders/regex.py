"""The regex grader: the reply must match a pattern, whose first group captures the answer."""

import re

from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.graders.exact import is_same_text
from rollboard.backend.envs.graders.process import run_grader


def is_right(reply: str, pattern: str, gold: str | None) -> bool:
    """Return whether the pattern's last match in the reply captures the gold answer.

    A pattern with no group only has to match. It is safe to call from any thread, and raises Ungradable.
    """
    return run_grader("regex", reply, pattern, gold)


def compare(reply: str, pattern: str, gold: str | None) -> bool:
    """Do the work of `is_right`.

    It has no time limit, so only the worker process calls it.
    """
    compiled = re.compile(pattern)
    found = _last_match(compiled, strip_thinking(reply))
    if not compiled.groups:
        return found is not None
    if gold is None:
        raise ValueError("the pattern has a group, but the row has no answer")
    # A gold answer may be a whole reply. But a bare group would only cut it short: (\d+) finds 5 in 3.5.
    if (marked := _last_match(compiled, gold)) and marked[1] and not is_same_text(marked[0], marked[1]):
        if re.match(r"[.,/]\d", gold.strip()[marked.end(1) :]):
            raise ValueError(f"the pattern captures only {marked[1]!r} of the number in {gold[-80:]!r}")
        gold = marked[1]
    return found is not None and is_same_text(found[1] or "", gold)


def _last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    matches = list(pattern.finditer(text.strip()))
    # (.*) also matches the nothing after the last character.
    return next((each for each in reversed(matches) if each[0]), matches[0] if matches else None)
