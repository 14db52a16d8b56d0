"""The math grader: the reply's final answer must equal the gold answer, as math-verify compares them."""

import re
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any

from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.graders.final_answer import (
    find_final_answers,
    find_final_choices,
    find_final_words,
)
from rollboard.backend.envs.graders.process import run_grader

# An answer past these limits is graded wrong. Left to time out, it would be unscored and escape its penalty.
MAX_ANSWER_CHARACTERS = 300
MAX_BRACKET_DEPTH = 8
_DELIMITED = re.compile(r"\$+([^$]+)\$+|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_CURRENCY = re.compile(r"\\?[$€£]")
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]([-+]?\d{1,4})(?![\w.])")
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_TINY = 1e-3
_CACHE_SIZE = 4096
_CHOICE = re.compile(r"\(? ?([A-J]) ?\)?")
_WORDS = re.compile(r"\\text\w*\s*\{\s*[^\W\d_]{2,}(?: [^\W\d_]+)*\s*\}")
_IN_BASE = re.compile(r"\$*(\d+)_\{?(\d+)\}?\$*")
_PLAIN_SIGNS = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # The full-width forms.
    | {
        "\N{FULLWIDTH COMMA}": ", ",
        "\N{IDEOGRAPHIC COMMA}": ", ",
        "\N{IDEOGRAPHIC FULL STOP}": ". ",
        "\N{MINUS SIGN}": "-",
        "π": r"\pi ",
        "∞": r"\infty ",
        "±": r"\pm ",
        "²": "^2",
        "³": "^3",
    }
)
_REWRITES = {
    re.compile(r"(?<=\d)(?:,\\! ?|\{,\})(?=\d{3})"): ",",  # LaTeX's thousands separators.
    re.compile(r"√(?:(\d+|[a-z])|\(([^()]*)\))"): r"\\sqrt{\1\2}",
    re.compile("或者?是?|还是|または|или"): " or ",
    # math-verify drops a last \text as a unit, and with it a hedge.
    re.compile(r"\\text\s*\{(\s*or\b[^{}]*)\}"): r" \1 ",
}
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
    reply, written = _normalize(strip_thinking(reply)), _normalize(strip_thinking(gold))
    golds = find_final_answers(written, may_search=False)
    if len(words := find_final_words(written)) == 1:
        if choice := _CHOICE.fullmatch(words[0]):
            return {*find_final_choices(reply)} == {choice[1]}
        if golds and _WORDS.fullmatch(golds[-1]):
            return _says(reply, words[0])
    for form, cause in _AMBIGUOUS_GOLDS.items():
        if golds and form.fullmatch(golds[-1]):
            raise ValueError(f"the gold answer {gold[-80:]!r} {cause}")
    if not golds or not (value := _parse_math(golds[-1])) or not _all_equal(golds[-1], golds[:-1]):
        raise ValueError(f"the gold answer {gold[-80:]!r} is not one number or formula")
    answers = find_final_answers(reply, may_search=True)
    if len({found[2] for each in (*answers, golds[-1]) if (found := _IN_BASE.fullmatch(each))}) > 1:
        return False  # math-verify drops a number's base.
    if len(answers) > 1 and getattr(value[0], "is_FiniteSet", False):  # "1 and 2" is then no hedge.
        return _all_equal(golds[-1], answers) or _all_equal(
            golds[-1], [", ".join(map(_undelimited, answers))]
        )
    return bool(answers) and _all_equal(golds[-1], answers)


def _says(reply: str, words: str) -> bool:
    """Return whether the reply's answer is these words, plain or in a formula, in any letter case."""
    in_formulas = [each for answer in find_final_answers(reply, True) for each in find_final_words(answer)]
    return any(
        {*map(str.casefold, said)} == {words.casefold()} for said in (find_final_words(reply), in_formulas)
    )


def _normalize(text: str) -> str:
    """Spell signs and numbers one way. "2 million" and "1 1/2" would be read as 2 and as two answers."""
    text = text.translate(_PLAIN_SIGNS)
    for pattern, replacement in _REWRITES.items():
        text = pattern.sub(replacement, text)
    text = _SCALED.sub(lambda m: f"{Decimal(m[1].replace(',', '')).scaleb(_SCALES[m[2].lower()]):f}", text)
    return _MIXED.sub(lambda m: f"{int(m[1]) * int(m[3]) + int(m[2])}/{m[3]}", text)


def _all_equal(gold: str, answers: list[str]) -> bool:
    return all(_is_equal(gold, _undelimited(each)) for each in answers)


@lru_cache(maxsize=_CACHE_SIZE)  # A group's replies often end in the same answer.
def _is_equal(gold: str, answer: str) -> bool:
    from math_verify import verify  # type: ignore[import-untyped, unused-ignore]

    wanted, given = _parse_math(gold), _parse_math(answer)
    is_close = verify(wanted, given, timeout_seconds=None, raise_on_error=True)
    return bool(is_close) and _tiny_numbers(wanted[0]) == _tiny_numbers(given[0])


def _tiny_numbers(value: Any) -> set[str]:
    """Return the tiny numbers in a parsed answer, to six digits. math-verify rounds them all to 0."""
    from sympy import Expr, Float, MatrixBase  # type: ignore[import-untyped, unused-ignore]

    if isinstance(value, MatrixBase) or not isinstance(value, Expr):
        parts = value if isinstance(value, MatrixBase) else getattr(value, "args", ())
        return {number for part in parts for number in _tiny_numbers(part)}
    # Terms that cancel leave a tiny number with no precision.
    numbers = (each for each in value.doit().evalf().atoms(Float) if each._prec > 1)
    return {f"{Decimal(str(each)):.5e}" for each in numbers if 0 < abs(each) < _TINY}


def _undelimited(answer: str) -> str:
    answer = answer.lstrip("* \n").rstrip("*. \n")
    delimited = _DELIMITED.fullmatch(answer)
    return next(filter(None, delimited.groups())) if delimited else answer


def _as_power_of_ten(number: re.Match[str]) -> str:
    """Write 1.5e3 exactly. math-verify would read its e as Euler's number."""
    whole, _, decimals = number[1].partition(".")
    return rf"({int(whole + decimals)} \times 10^{{{int(number[2]) - len(decimals)}}})"


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_math(answer: str) -> list[Any]:
    """Parse an answer with math-verify. The result is empty if it is not mathematics."""
    from math_verify import LatexExtractionConfig, parse

    depths = accumulate((each in "([{") - (each in ")]}") for each in answer)
    if len(answer) > MAX_ANSWER_CHARACTERS or max(depths, default=0) > MAX_BRACKET_DEPTH:
        return []
    answer = " ".join(_CURRENCY.sub("", _undelimited(answer)).replace("**", "^").split())
    if _THOUSANDS.fullmatch(answer):
        answer = answer.replace(",", "")
    answer = _SCIENTIFIC.sub(_as_power_of_ten, answer)
    options = {"fallback_mode": "no_fallback", "extraction_mode": "first_match", "parsing_timeout": None}
    parsed = list(parse(f"$${answer}$$", [LatexExtractionConfig()], raise_on_error=True, **options))
    if not parsed and "=" in answer and "," not in answer:  # A calculation in words or with units.
        return _parse_math(answer.rpartition("=")[2])
    return parsed
