"""Finding the numbers, formulas and choices' letters that stand among a text's words.

A formula without `$` runs from one word or sentence end to the next, so `6\\pi` is never read as 6.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d_.)])-?(?:\\?[$€£])?-?{_DIGITS}(?:/\d+|\^\d+|[eE][-+]?\d+)?(?:\\?%)?",
)
# A dollar sign before a digit closes no formula: "$5 and $18" holds two prices.
_DELIMITED = (
    r"\$\$[^$]+\$\$|(?<!\\)\$(?!\s)(?:\\\$|[^$\n])+(?<![\s\\])\$(?!\d)|\\\(.{1,999}?\\\)|\\\[.{1,999}?\\\]"
)
_COMMAND = (
    r"\\begin\{.{1,999}?\\end\{\w+\}|\\(?:text\w*|mbox|math\w+|operatorname)\s*\{[^{}]*\}"
    r"|\\[A-Za-z]+|\\[^\w\n]|(?:sqrt|sin|cos|tan|cot|log|abc|xyz)(?![A-Za-z])"
)
# Chinese and Japanese put no spaces around a number, and one character may be a word.
_OTHER_SCRIPT = r"[^\W\d_\x00-\u03ff\u2070-\u218f]+"
_LONG_WORD = r"[^\W\d_]{3,}"
# Any other pair of letters is a product, such as xy.
_SHORT_WORDS = (
    "am an as at be by do go he if in is it me my no of on or so to up us we "
    "cm ft hr kg km lb mg ml mm oz pm sq nd rd st th"
).replace(" ", "|")
_WORD = (
    rf"{_OTHER_SCRIPT}|{_LONG_WORD}|(?i:{_SHORT_WORDS})(?![A-Za-z])|(?<![\w^])[aAI](?= [a-z]{{2}})|'[a-z]+"
    r"|(?<=\d )[mgs](?!\w|\s*[-+=])|(?<=\d)L\b"  # A unit of one letter.
)
_TOKEN = re.compile(
    rf"(?P<delimited>{_DELIMITED})|{_COMMAND}"
    rf"|(?P<gap>(?:{_WORD})(?:/[a-z]+)?(?:\^\{{?\d\}}?)?|<<[^<>]*>>|[.;:!?](?=[\s*]|$)|\n)",
    re.DOTALL,
)
_NOT_PROSE = re.compile(rf"{_DELIMITED}|{_COMMAND}", re.DOTALL)
_PROSE = re.compile(rf"{_OTHER_SCRIPT}|{_LONG_WORD}|\b(?:is|of|or|to)\b")
# What tells a formula from numbers that merely stand side by side.
_FORMULA_SIGN = re.compile(
    r"\\[A-Za-z]|[\w)][\^_][\w{(\\-]|\d(?![eE][-+]?\d)[A-Za-z]|[A-Za-z]\(|\)\("
    r"|\b[A-Za-z]{1,2} ?[-+/=<>] ?[-\w(]|[\d)] ?[-+/=<>] ?[A-Za-z]"
    r"|[(\[][^()\[\],]+,[^()\[\]]+[)\]]|^[^=]*\d ?[+*] ?\d[^=]*$"
)
_BEFORE_FORMULA, _AFTER_FORMULA = ' \t\r,*`"=:)]', ' \t\r,*`"=-(['
_CHOICE = re.compile(
    r"(?<![\w\\'+/^=°-])(?<![-+=] )"
    r"(?:(?<=\()[a-j](?=\))|(?![AI] (?!(?:or|and|is|as|because|since)\b)[a-z])[A-J])"
    r"(?![\w'^]|\s*[+=]|-\w)",
    re.ASCII,
)


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    text: str


def is_prose(text: str) -> bool:
    """Return whether the text has words outside its formulas."""
    return _PROSE.search(_NOT_PROSE.sub(" ", text)) is not None


def find_choices(text: str) -> list[Span]:
    """Return the letters that may name a choice: not the words "A" and "I", nor a part of a formula."""
    return [Span(*each.span(), each[0]) for each in _CHOICE.finditer(text)]


def find_values(text: str) -> list[Span]:
    """Return the text's numbers and formulas, in order."""
    values: list[Span] = []
    start = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup is not None:
            values += _values_between_words(text, start, token.start())
            start = token.end()
        if token.lastgroup == "delimited":
            values.append(Span(*token.span(), token[0]))
    return [*values, *_values_between_words(text, start, len(text))]


def _values_between_words(text: str, start: int, end: int) -> Iterator[Span]:
    formula = text[start:end].lstrip(_BEFORE_FORMULA)
    first = end - len(formula)
    formula = formula.rstrip(_AFTER_FORMULA)
    # The bracket of an aside, as in "(about 6\pi)". An interval may open and close with different ones.
    unclosed = sum(map(formula.count, "([")) - sum(map(formula.count, ")]"))
    if unclosed < 0:
        formula = formula.removesuffix(")")
    elif unclosed > 0 and formula.startswith("("):
        formula, first = formula[1:], first + 1
    if _FORMULA_SIGN.search(formula):
        yield Span(first, first + len(formula), formula)
    else:
        for number in _NUMBER.finditer(text, start, end):
            yield Span(*number.span(), number[0])
