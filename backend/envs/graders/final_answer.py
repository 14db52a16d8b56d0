"""Extracting the final answer that a text commits to, for the math grader.

math-verify's own extraction does not know `####`, and takes the last of "17 or 18", which rewards hedging.
"""

import re
from dataclasses import dataclass

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = rf"(?<![\w.)])-?(?:\\?[$€£])?-?{_DIGITS}(?:/\d+|\^\d+|[eE][-+]?\d+)?(?:\\?%)?"
# A dollar sign before a digit closes no formula: "$5 and $18" holds two prices.
_FORMULA = (
    r"\$\$[^$]+\$\$|(?<!\\)\$(?!\s)(?:\\\$|[^$\n])+(?<![\s\\])\$(?!\d)|\\\(.{1,999}?\\\)|\\\[.{1,999}?\\\]"
)
_VALUE = re.compile(rf"{_FORMULA}|-?\\d?frac\{{\d+\}}\{{\d+\}}|{_NUMBER}", re.DOTALL)
# The three ways to mark an answer: <answer> tags, GSM8K's #### and \boxed{}.
_MARK = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>|#{4,}[ \t]*([^\n#]*)|\\boxed\s*\{", re.DOTALL)
_ANSWER_IS = re.compile(r"\banswer\b[\s*]*(?:is\b|:)", re.IGNORECASE)
_NOT_PROSE = re.compile(
    rf"{_FORMULA}|\\(?:text\w*|mbox|math\w+|begin|end)\s*\{{[^{{}}]*\}}|\\[A-Za-z]+|\b(?:sqrt|sin|cos|tan|log)\b"
)
_WORD = re.compile(r"[^\W\d_]{3,}|\b(?:is|of|or|to)\b")
# What may stand between two alternatives, and between two terms of a calculation.
_LIST_GAP = re.compile(
    r"(?:[\s,;/|*$()\[\]\\-]|\b(?:or|and|to|maybe|perhaps|possibly)\b)*"
    r"|\s*\w+[\s,(]+or(?: maybe| perhaps| possibly)?\s*",  # With a unit: "17 eggs or 18".
    re.IGNORECASE,
)
_SUM_GAP = re.compile(r"\s*[-+*/x\N{MULTIPLICATION SIGN}=]\s*")
_MAX_NESTED_MARKS = 3


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    text: str


def find_final_answers(text: str, may_search: bool) -> list[str]:
    """Return the final answer, with any alternatives that are listed beside it.

    The last marked answer wins. In prose with no mark, `may_search` picks the value that reads as the answer;
    without it, every value is returned.
    """
    text = text.replace("\N{MINUS SIGN}", "-").strip()
    for _ in range(_MAX_NESTED_MARKS):
        if not (marks := _find_marked_answers(text)):
            break
        listed = _with_alternatives(text, marks, len(marks) - 1)
        if len(listed) > 1:
            return [answer for each in listed for answer in _all_values(each)]
        text, may_search = listed[0], False
    if not may_search or not ("\n" in text or _is_prose(text)):
        return _all_values(text)
    values = [_Span(*each.span(), each[0]) for each in _VALUE.finditer(text)]
    return _with_alternatives(text, values, _answer_index(text, values)) if values else []


def _is_prose(text: str) -> bool:
    return _WORD.search(_NOT_PROSE.sub(" ", text)) is not None


def _is_heading(text: str) -> bool:
    """Tell a heading after ####, such as "Step 1" or "1. Add them up", from an answer like "18 dollars"."""
    starts_with_value = _VALUE.match(text.lstrip("* ")) and not re.match(r"[*\s]*\d+[.):]\s", text)
    return _is_prose(text) and not starts_with_value


def _all_values(text: str) -> list[str]:
    # As a formula, "17 1" would be read as one number.
    if _is_prose(text) or ("\\" not in text and re.search(r"\d\s+\d", text)):
        return _VALUE.findall(text.rpartition("=")[2] if "$" not in text else text)
    return [text] if text else []


def _find_marked_answers(text: str) -> list[_Span]:
    marks: list[_Span] = []
    position = 0
    while found := _MARK.search(text, position):
        position = found.end()
        if found[1] is not None:
            marks.append(_Span(*found.span(), found[1].strip()))
        elif found[2] is not None:
            if found[2].strip() and (position == len(text) or not _is_heading(found[2])):
                marks.append(_Span(*found.span(), found[2].strip()))
            else:  # A Markdown heading, which may still hold a box.
                position = found.start(2)
        elif (end := _find_closing_brace(text, position)) is not None:
            marks.append(_Span(found.start(), end + 1, text[position:end].strip()))
            position = end + 1
        else:
            break
    return marks


def _find_closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for token in re.compile(r"\\.|[{}]").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    return None


def _answer_index(text: str, values: list[_Span]) -> int:
    """Pick the value after the last "answer is", or the result of a calculation there; else the last one."""
    last = len(values) - 1
    cues = [each.end() for each in _ANSWER_IS.finditer(text, 0, values[last].start)]
    index = next(at for at, each in enumerate(values) if each.start >= cues[-1]) if cues else last
    while index < last and _SUM_GAP.fullmatch(text, values[index].end, values[index + 1].start):
        index += 1
    return index


def _with_alternatives(text: str, spans: list[_Span], index: int) -> list[str]:
    def joins_next(at: int) -> bool:
        return _LIST_GAP.fullmatch(text[spans[at].end : spans[at + 1].start]) is not None

    first = last = index
    while first > 0 and joins_next(first - 1):
        first -= 1
    while last < len(spans) - 1 and joins_next(last):
        last += 1
    return [each.text for each in spans[first : last + 1]]
