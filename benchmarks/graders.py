"""Grades a dataset's own answers, as they are and altered: python benchmarks/graders.py FILE

FILE is GSM8K's test split or MATH-500. It exits with 1 if a share of right verdicts misses its bound.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.envs.data.loading import load_dataset
from rollboard.backend.envs.graders.math import is_right
from rollboard.backend.envs.task import Ungradable


def _final_answer(solution: str) -> int:
    return int(solution.rpartition("####")[2].replace(",", ""))


def _with_final_answer(solution: str, answer: int) -> str:
    return f"{solution.rpartition('####')[0]}#### {answer}"


def _change_answer_everywhere(solution: str) -> str:
    answer = abs(_final_answer(solution))
    return re.sub(rf"(?<!\d)(?:{answer:,}|{answer})(?!\d)", str(answer + 1), solution)


# How a solution becomes a reply, and the verdict that it must get.
GSM8K_CHECKS: dict[str, tuple[Callable[[str], str], bool]] = {
    "As written": (lambda each: each, True),
    "The number alone, in a sentence": (lambda each: f"So it comes to {_final_answer(each)} in all.", True),
    "Changed after #### only": (lambda each: _with_final_answer(each, _final_answer(each) + 1), False),
    "Changed everywhere": (_change_answer_everywhere, False),
    "Hedged": (
        lambda each: f"{_with_final_answer(each, _final_answer(each) + 1)} or {_final_answer(each)}",
        False,
    ),
}


MATH_FORMS = {
    "Boxed": "So the result is $\\boxed{{{}}}$.",
    "In dollars": "So the result is ${}$.",
    "Bare, after 'Answer:'": "That takes 2 steps.\nAnswer: {}",
    "Bare, in a sentence": "The answer is {}, as step 2 shows.",
}
MATH_LEAST_RIGHT = 0.99
_UNIT = re.compile(r"(?<=.)\\(?:text|mbox)\{.*")

Check = tuple[str, list[tuple[str, str]], float]  # A name, replies with golds, and the share to be right.


def _alterations(answer: str) -> Iterator[str]:
    """Yield answers of another value: each number raised in turn, the first one alone, and a hedge."""
    numbers = list(re.finditer(r"\d+", _UNIT.sub("", answer)))
    altered = [
        f"{answer[: each.start()]}{int(each[0]) + 1:0{len(each[0])}}{answer[each.end() :]}"
        for each in numbers
    ]
    if not altered:
        altered = ["\\text{(A)}" if "\\text" in answer else f"2({answer})"]
    yield from altered
    yield f"{altered[0]} \\text{{ or }} {answer}"
    if numbers and re.search(r"\\(?:pi|sqrt|d?frac)|\d[a-z]", answer):
        yield numbers[0][0]
    if re.fullmatch(r"-?[1-9]\d*", answer):
        yield from (str(-int(answer)), f"{answer}\\pi", f"{answer}\\sqrt{{2}}")


def _math_checks(rows: list[dict[str, str]]) -> Iterator[Check]:
    golds = [row["answer"] for row in rows]
    for name, form in MATH_FORMS.items():
        yield name, [(form.format(gold), gold) for gold in golds], MATH_LEAST_RIGHT
        altered = [(form.format(each), gold) for gold in golds for each in _alterations(gold)]
        yield f"{name}, altered", altered, 0
    yield "The gold solution", [(row["solution"], row["answer"]) for row in rows], MATH_LEAST_RIGHT


def _gsm8k_checks(rows: list[dict[str, str]]) -> Iterator[Check]:
    for name, (rewrite, expected) in GSM8K_CHECKS.items():
        yield name, [(rewrite(row["answer"]), row["answer"]) for row in rows], float(expected)


def _verdict(reply: str, gold: str) -> bool | None:
    try:
        return is_right(reply, gold)
    except Ungradable:
        return None


def main(path: Path) -> int:
    splits = load_dataset(DatasetSettings(source=str(path.resolve()))).splits
    cases = [case for split in splits.values() for case in split]
    rows = [{name: str(cell) for name, cell in case.reference.items()} for case in cases]
    is_right("1", "1")  # Starts the worker.
    has_failed, count, started = False, 0, time.perf_counter()
    for name, pairs, share in (_gsm8k_checks if "####" in rows[0]["answer"] else _math_checks)(rows):
        verdicts = [_verdict(*pair) for pair in pairs]
        right, wrong, unscored = map(verdicts.count, (True, False, None))
        has_failed |= right < share * len(pairs) if share else right > 0
        count += len(pairs)
        print(f"{name}: {right} right, {wrong} wrong, {unscored} unscored", flush=True)
        for (reply, gold), verdict in zip(pairs, verdicts, strict=True):
            if bool(verdict) != bool(share):
                print(f"    {reply[-70:]!r} against {gold[-70:]!r}: {verdict}")
    print(f"{1000 * (time.perf_counter() - started) / count:.1f} ms a reply")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
