"""Extracting the final answer that a text commits to, for the math grader.

math-verify's own extraction does not know `####`, and takes the last of "17 or 18", which rewards hedging.
"""

import re

from rollboard.backend.envs.graders.values_in_prose import Span, find_choices, find_values, is_prose

# The three ways to mark an answer: <answer> tags, GSM8K's #### and \boxed{}.
_MARK = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>|#{4,}[ \t]*([^\n#]*)|\\boxed\s*\{", re.DOTALL)
_ANSWER_IS = re.compile(
    r"\banswer\b[\s*]*(?:is\b|:)"
    r"|答案[\s*]*[是为為:]|答:|故选|答えは|정답은|\b(?:ответ|antwort|réponse|respuesta)[\s*]*:",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"[\s*:]*([^\n.]*)")
_DECORATION = re.compile(r"\\(?:text\w*|math\w+|mbox)|\\[()\[\] ]|[{}$*.!\"]")
_LEADING_CHOICE = re.compile(r"[*(\s]*[A-J][.):]")
# What may stand between two alternatives, and between two terms of a calculation.
_LIST_GAP = re.compile(
    r"(?:[\s,;/|*$(){}\[\]\\-]|\b(?:or|and|to|maybe|perhaps|possibly|text|textbf)\b)*"
    r"|\s*\w+[\s,(]+or(?: maybe| perhaps| possibly)?\s*",  # With a unit: "17 eggs or 18".
    re.IGNORECASE,
)
_SUM_GAP = re.compile(r"\s*[-+*/x\N{MULTIPLICATION SIGN}=]\s*")
_MAX_NESTED_MARKS = 3


def find_final_answers(text: str, may_search: bool) -> list[str]:
    """Return the final answer, with any alternatives that are listed beside it.

    The last marked answer wins. In prose with no mark, `may_search` picks the value that reads as the answer;
    without it, every value is returned.
    """
    if marked := _innermost_marked(text):
        return [answer for each in marked for answer in _all_values(each)]
    text = text.strip()
    if not may_search or not ("\n" in text or is_prose(text)):
        return _all_values(text)
    values, cue = find_values(text), _last_cue(text, len(text))
    if cue and not (values and values[-1].start >= cue) and len(letter := find_final_words(text)[0]) == 1:
        return [letter]  # A variable alone, which elsewhere in prose is no value.
    return _with_alternatives(text, values, _answer_index(text, values)) if values else []


def find_final_choices(text: str) -> list[str]:
    """Return the letter of the choice that the text commits to, with any alternatives, in capitals."""
    if all(len(each) == 1 for each in find_final_words(text)):
        return [each.upper() for each in find_final_words(text)]
    if marked := _innermost_marked(text):
        return [letter.text.upper() for each in marked for letter in find_choices(each)]
    letters, cue = find_choices(text), _last_cue(text, len(text))
    if not (later := [at for at, each in enumerate(letters) if each.start >= cue]):
        return []
    index = later[0] if cue or _LEADING_CHOICE.match(text) else later[-1]
    return [each.upper() for each in _with_alternatives(text, letters, index)]


def find_final_words(text: str) -> list[str]:
    """Return the marked answers, or else the sentence after "answer is", or else the text, without markup."""
    if not (found := _innermost_marked(text)):
        cue = _last_cue(text, len(text))
        found = [sentence[1] if cue and (sentence := _SENTENCE.match(text, cue)) else text]
    return [" ".join(_DECORATION.sub(" ", each).split()) for each in found]


def _innermost_marked(text: str) -> list[str]:
    """Return the content of the last mark, and of those listed beside it. It is empty if there is no mark."""
    listed: list[str] = []
    text = text.strip()
    for _ in range(_MAX_NESTED_MARKS):
        if len(listed) > 1 or not (marks := _find_marked_answers(text)):
            break
        listed = _with_alternatives(text, marks, len(marks) - 1)
        text = listed[0]
    return listed


def _last_cue(text: str, end: int) -> int:
    """Return where the last "answer is" before `end` stops, or 0."""
    return max((each.end() for each in _ANSWER_IS.finditer(text, 0, end)), default=0)


def _is_heading(text: str) -> bool:
    """Tell a heading after ####, such as "Step 1" or "1. Add them up", from an answer like "18 dollars"."""
    values = find_values(text.lstrip("* "))
    starts_with_value = values and values[0].start == 0 and not re.match(r"[*\s]*\d+[.):]\s", text)
    return is_prose(text) and not starts_with_value


def _all_values(text: str) -> list[str]:
    # As a formula, "17 1" would be read as one number.
    if is_prose(text) or ("\\" not in text and re.search(r"\d\s+\d", text)):
        is_calculation = "$" not in text and not re.search(r"=.*\b(?:or|and)\b.*=", text)
        return [each.text for each in find_values(text.rpartition("=")[2] if is_calculation else text)]
    return [text] if text else []


def _find_marked_answers(text: str) -> list[Span]:
    marks: list[Span] = []
    position = 0
    while found := _MARK.search(text, position):
        position = found.end()
        if found[1] is not None:
            marks.append(Span(*found.span(), found[1].strip()))
        elif found[2] is not None:
            if found[2].strip() and (position == len(text) or not _is_heading(found[2])):
                marks.append(Span(*found.span(), found[2].strip()))
            else:  # A Markdown heading, which may still hold a box.
                position = found.start(2)
        elif (end := _find_closing_brace(text, position)) is not None:
            marks.append(Span(found.start(), end + 1, text[position:end].strip()))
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


def _answer_index(text: str, values: list[Span]) -> int:
    """Pick the value after the last "answer is", or the result of a calculation there; else the last one."""
    last = len(values) - 1
    cue = _last_cue(text, values[last].start)
    index = next(at for at, each in enumerate(values) if each.start >= cue) if cue else last
    while index < last and _SUM_GAP.fullmatch(text, values[index].end, values[index + 1].start):
        index += 1
    return index


def _with_alternatives(text: str, spans: list[Span], index: int) -> list[str]:
    def joins_next(at: int) -> bool:
        return _LIST_GAP.fullmatch(text[spans[at].end : spans[at + 1].start]) is not None

    first = last = index
    while first > 0 and joins_next(first - 1):
        first -= 1
    while last < len(spans) - 1 and joins_next(last):
        last += 1
    return [each.text for each in spans[first : last + 1]]
