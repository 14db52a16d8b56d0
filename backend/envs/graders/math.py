"""The math grader: the reply's final answer must equal the gold answer, as math-verify compares them."""

import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

from rollboard.backend.envs.graders.exact import strip_thinking
from rollboard.backend.envs.graders.final_answer import find_final_answers
from rollboard.backend.envs.graders.process import run_grader

# An answer past these limits is graded wrong. Left to time out, it would be unscored and escape its penalty.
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
_AMBIGUOUS_GOLDS = {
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
    """Return whether the reply's final answer has the gold answer's value.

    A reply that hedges between different values is wrong. It is safe to call from any thread, and raises
    Ungradable on an error, a timeout or a gold answer that cannot be read.
    """
    return run_grader("math", reply, gold)


def compare(reply: str, gold: str) -> bool:
    """Do the work of `is_right`, raising ValueError for an unreadable or ambiguous gold answer.

    It has no time limit, so only the worker process calls it.
    """
    golds = find_final_answers(_normalize_numbers(strip_thinking(gold)), may_search=False)
    for form, cause in _AMBIGUOUS_GOLDS.items():
        if golds and form.fullmatch(golds[-1]):
            raise ValueError(f"the gold answer {gold[-80:]!r} {cause}")
    if not golds or not (value := _parse_math(golds[-1])) or not _all_equal(value, golds[:-1]):
        raise ValueError(f"the gold answer {gold[-80:]!r} is not one number or formula")
    answers = find_final_answers(_normalize_numbers(strip_thinking(reply)), may_search=True)
    if all(map(_DECIMAL.fullmatch, (*answers, golds[-1]))) and abs(Decimal(golds[-1])) < 1e-3:
        return {*map(Decimal, answers)} == {Decimal(golds[-1])}  # math-verify rounds to six places.
    return bool(answers) and _all_equal(value, answers)


def _normalize_numbers(text: str) -> str:
    """Rewrite "2 million" and "1 1/2", which would otherwise be read as 2 and as two answers."""
    text = _SCALED.sub(lambda m: f"{Decimal(m[1].replace(',', '')).scaleb(_SCALES[m[2].lower()]):f}", text)
    return _MIXED.sub(lambda m: f"{int(m[1]) * int(m[3]) + int(m[2])}/{m[3]}", text)


def _all_equal(value: list[Any], answers: list[str]) -> bool:
    from math_verify import verify  # type: ignore[import-untyped, unused-ignore]

    parsed = map(_parse_math, dict.fromkeys(answers))
    return all(verify(value, each, timeout_seconds=None, raise_on_error=True) for each in parsed)


def _parse_math(answer: str) -> list[Any]:
    """Parse an answer with math-verify. The result is empty if it is not mathematics."""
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
