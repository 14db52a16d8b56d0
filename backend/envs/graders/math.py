"""The reply's final answer has the gold answer's value, as math-verify sees it."""

import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

from rollboard.backend.envs.graders.exact import after_thinking
from rollboard.backend.envs.graders.final_answer import final_answers
from rollboard.backend.envs.graders.process import judge

# Past these a reply is babble. It must be wrong, and not leave the results by running into the time limit.
MAX_ANSWER_CHARACTERS = 300
MAX_BRACKET_DEPTH = 8
_DELIMITED = re.compile(r"\$+([^$]+)\$+|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_CURRENCY = re.compile(r"\\?[$€£]")
_SCIENTIFIC = re.compile(r"^(-?[\d.]+)[eE]\+?(-?\d+)$")
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_DECIMAL = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALED = re.compile(rf"(?<![\d.,])(\d[\d,]{{0,20}}(?:\.\d{{1,20}})?) ({'|'.join(_SCALES)})\b", re.IGNORECASE)
_MIXED = re.compile(r"(?<![\d./])(\d{1,9}) (\d{1,3})/(\d{1,3})(?![\d/])")
_AMBIGUOUS = {
    re.compile(rf"(?!{_THOUSANDS.pattern}$)-?[\d.]+,\d+"): (
        "may have a decimal comma: write a point, or a space after the comma if it is a list"
    ),
    re.compile(r"\([\d.]+\)"): "may be negative: write a minus sign, or leave the brackets out",
    re.compile(
        r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?:\d\d(:\d\d)?"
    ): "looks like a date or a time: use the exact grader",
    re.compile(r"(?i)no|on|ok|up|in"): "is a word: use the exact grader",
}


def is_right(reply: str, gold: str) -> bool:
    """From any thread. Raises Ungradable on an error, a time-out or a gold answer that cannot be read."""
    return judge("math", reply, gold)


def compare(reply: str, gold: str) -> bool:
    """With no time limit, so only the worker calls it."""
    golds = final_answers(_in_digits(after_thinking(gold)), may_search=False)
    if cause := next(
        (cause for form, cause in _AMBIGUOUS.items() if form.fullmatch(golds[-1] if golds else "")), None
    ):
        raise ValueError(f"the gold answer {gold[-80:]!r} {cause}")
    if not golds or not (value := _parsed(golds[-1])) or not _all_equal(value, golds[:-1]):
        raise ValueError(f"the gold answer {gold[-80:]!r} is not one number or formula")
    answers = final_answers(_in_digits(after_thinking(reply)), may_search=True)
    if all(map(_DECIMAL.fullmatch, (*answers, golds[-1]))) and abs(Decimal(golds[-1])) < 1e-3:
        return {*map(Decimal, answers)} == {Decimal(golds[-1])}  # math-verify rounds to six places.
    return bool(answers) and _all_equal(value, answers)


def _in_digits(text: str) -> str:
    """Or "2 million" would be 2, and "1 1/2" two answers."""
    text = _SCALED.sub(lambda m: f"{Decimal(m[1].replace(',', '')).scaleb(_SCALES[m[2].lower()]):f}", text)
    return _MIXED.sub(lambda m: f"{int(m[1]) * int(m[3]) + int(m[2])}/{m[3]}", text)


def _all_equal(value: list[Any], answers: list[str]) -> bool:
    from math_verify import verify  # type: ignore[import-untyped, unused-ignore]

    parsed = map(_parsed, dict.fromkeys(answers))
    return all(verify(value, each, timeout_seconds=None, raise_on_error=True) for each in parsed)


def _parsed(answer: str) -> list[Any]:
    """Empty if it is not mathematics."""
    from math_verify import LatexExtractionConfig, parse

    depths = accumulate((each in "([{") - (each in ")]}") for each in answer)
    if len(answer) > MAX_ANSWER_CHARACTERS or max(depths, default=0) > MAX_BRACKET_DEPTH:
        return []
    answer = answer.lstrip("* \n").rstrip("*. \n")
    if delimited := _DELIMITED.fullmatch(answer):
        answer = next(filter(None, delimited.groups()))
    answer = " ".join(_CURRENCY.sub("", answer).replace("**", "^").split())
    if _THOUSANDS.fullmatch(answer):
        answer = answer.replace(",", "")
    answer = _SCIENTIFIC.sub(r"\1 \\times 10^{\2}", answer)  # Or 1e3 would be 3 times Euler's number.
    options = {"fallback_mode": "no_fallback", "extraction_mode": "first_match", "parsing_timeout": None}
    return list(parse(f"$${answer}$$", [LatexExtractionConfig()], raise_on_error=True, **options))
