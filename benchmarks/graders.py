"""Grades GSM8K's own solutions, as they are and with the answer changed: python benchmarks/graders.py FILE"""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.envs.data.loading import load_splits
from rollboard.backend.envs.graders.math import is_right


def _final_answer(solution: str) -> int:
    return int(solution.rpartition("####")[2].replace(",", ""))


def _with_final_answer(solution: str, answer: int) -> str:
    return f"{solution.rpartition('####')[0]}#### {answer}"


def _change_answer_everywhere(solution: str) -> str:
    answer = abs(_final_answer(solution))
    return re.sub(rf"(?<!\d)(?:{answer:,}|{answer})(?!\d)", str(answer + 1), solution)


# How a solution becomes a reply, and the verdict that it must get.
CHECKS: dict[str, tuple[Callable[[str], str], bool]] = {
    "As written": (lambda each: each, True),
    "The number alone, in a sentence": (lambda each: f"So it comes to {_final_answer(each)} in all.", True),
    "Changed after #### only": (lambda each: _with_final_answer(each, _final_answer(each) + 1), False),
    "Changed everywhere": (_change_answer_everywhere, False),
    "Hedged": (
        lambda each: f"{_with_final_answer(each, _final_answer(each) + 1)} or {_final_answer(each)}",
        False,
    ),
}


def main(path: Path) -> int:
    splits = load_splits(DatasetSettings(source=str(path.resolve())))
    golds = [str(case.reference["answer"]) for split in splits.values() for case in split]
    is_right("1", "1")  # Starts the worker.
    mistakes, started = 0, time.perf_counter()
    for name, (rewrite, expected) in CHECKS.items():
        right = sum(is_right(rewrite(gold), gold) for gold in golds)
        mistakes += len(golds) - right if expected else right
        print(f"{name}: {right} right, {len(golds) - right} wrong")
    print(f"{1000 * (time.perf_counter() - started) / len(golds) / len(CHECKS):.1f} ms a reply")
    return int(mistakes > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
