"""A whole task. Copy this file to the tasks folder, then: rollboard train sums:task --wait"""

import re

from rollboard import DatasetTask


def answer_in(completion):
    found = re.search(r"<answer>(\d{1,9})</answer>", completion)
    return int(found[1]) if found else None


# Ordinary TRL reward functions: each column of the rows is a keyword.
def has_format(completions, **kwargs):
    return [0.25 * (answer_in(each) is not None) for each in completions]


def is_correct(completions, total, **kwargs):
    return [float(answer_in(each) == right) for each, right in zip(completions, total, strict=True)]


task = DatasetTask(
    description="Add two numbers, and put the sum in <answer> tags.",
    rows=[
        {"prompt": f"What is {a} + {b}?", "total": a + b, "solution": f"<answer>{a + b}</answer>"}
        for a in range(10, 40)
        for b in range(10, 30)
    ],
    reward_funcs=[has_format, is_correct],
    success=is_correct,
    settings={"sampling.max_reply_tokens": 16, "warm_start.source": "random"},
)


def always_fifty(messages):
    """A policy to compare with: rollboard eval sums:task --policy sums:always_fifty"""
    return "<answer>50</answer>"
