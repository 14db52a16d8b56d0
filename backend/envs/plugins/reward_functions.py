"""Call reward functions as TRL does: once for a batch, with the dataset's columns as keywords."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.questions import last_reply
from rollboard.backend.envs.plugins.calling import MAX_TIMEOUTS, TimeLimit, TimeLimitExceeded, failure_report
from rollboard.backend.envs.plugins.declarations import DatasetTask
from rollboard.backend.envs.plugins.rows import Table
from rollboard.backend.envs.plugins.values import WrongValue, require_list, require_number

Function = Callable[..., Any]
Case = list[Episode]  # The episodes of one row.
Values = list[float | None]


@dataclass(frozen=True)
class _Failure:
    cause: str
    is_timeout: bool = False


@dataclass(frozen=True)
class TrlGrader:
    """The `grade_batch` of a `DatasetTask`: it sets each episode's rewards and success in place.

    A function that fails leaves its episodes unscored, and never counts as 0.
    """

    functions: Mapping[str, tuple[Function, float]]  # With their weights.
    success: Function | None
    table: Table
    limit: TimeLimit
    max_steps: int = 0

    @classmethod
    def from_declaration(cls, declared: DatasetTask, table: Table, limit: TimeLimit) -> "TrlGrader":
        given = declared.reward_funcs
        functions: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if not functions or not all(callable(each) and not hasattr(each, "forward") for each in functions):
            raise BadInput("reward_funcs: give one or more functions. Wrap a reward model in one.")
        if declared.success is not None and not callable(declared.success):
            raise BadInput("success: give a function.")
        weights = [1.0] * len(functions)
        if declared.reward_weights is not None:
            listed = require_list(declared.reward_weights, "reward_weights")
            weights = [require_number(each, "each of reward_weights") for each in listed]
        if len(weights) != len(functions):
            raise BadInput(f"reward_weights: give {len(functions)}, one for each reward function.")
        named, seen = {}, Counter[str]()
        for function, weight in zip(functions, weights, strict=True):
            seen[name := _function_name(function)] += 1  # In TRL, two of one name would share a curve.
            named[name if seen[name] == 1 else f"{name}_{seen[name]}"] = (function, weight)
        return cls(named, declared.success, table, limit)

    def __call__(self, episodes: Sequence[Episode], step: int) -> None:
        functions = {name: function for name, (function, _) in self.functions.items()}
        for case, results in self._grade_cases(functions, episodes, step):
            for name, values in results.items():
                # None for a whole case means that the function does not apply. For a part, that it failed.
                applies = any(value is not None for value in values)
                for episode, value in zip(case, values, strict=True):
                    if episode.error is None and value is not None:
                        episode.rewards[name] = self.functions[name][1] * value
                    elif episode.error is None and applies:
                        episode.mark_unscored("grader_error", f"{name} returned None for this reply.")
        for episode in episodes:
            if episode.error is None and not episode.rewards:
                episode.mark_unscored("grader_error", "Every reward function returned None.")
        if self.success is not None:
            for case, results in self._grade_cases({"success": self.success}, episodes, step):
                for episode, value in zip(case, results["success"], strict=True):
                    episode.success = None if value is None else value > 0

    def _grade_cases(
        self, functions: Mapping[str, Function], episodes: Sequence[Episode], step: int
    ) -> Iterator[tuple[Case, dict[str, Values]]]:
        """Yield each case with every function's values for it, or leave it unscored.

        A function that fails on the batch is tried on each case alone, so that one bad row costs only itself.
        """
        cases: defaultdict[int, Case] = defaultdict(list)
        for episode in episodes:
            if episode.error is None:
                cases[episode.scenario.seed].append(episode)
        if not cases:
            return
        whole = self._call_all(functions, [episode for case in cases.values() for episode in case], step)
        failed = {name: functions[name] for name, each in whole.items() if isinstance(each, _Failure)}
        start, timeouts = 0, 0
        for case in cases.values():
            results = {
                name: each if isinstance(each, _Failure) else each[start : start + len(case)]
                for name, each in whole.items()
            }
            start += len(case)
            if failed and len(cases) > 1 and timeouts < MAX_TIMEOUTS:
                results |= self._call_all(failed, case, step)
            if failures := [each for each in results.values() if isinstance(each, _Failure)]:
                timeouts += any(each.is_timeout for each in failures)
                for episode in case:
                    episode.mark_unscored("grader_error", failures[0].cause)
            else:
                yield case, {name: each for name, each in results.items() if isinstance(each, list)}

    def _call_all(
        self, functions: Mapping[str, Function], episodes: list[Episode], step: int
    ) -> dict[str, Values | _Failure]:
        """Call each function on the episodes: the plain ones in order, then the async ones concurrently."""
        results: dict[str, Values | _Failure] = {}
        started: dict[str, Callable[[], Any]] = {}
        for name in sorted(functions, key=lambda name: inspect.iscoroutinefunction(functions[name])):
            try:
                started[name] = self.limit.start(partial(functions[name], **self._arguments(episodes, step)))
            except USER_ERRORS as error:
                results[name] = _describe(name, error)
        for name, result in started.items():
            try:
                results[name] = self._read_values(name, result(), len(episodes))
            except USER_ERRORS as error:
                results[name] = _describe(name, error)
        return {name: results[name] for name in functions}

    def _read_values(self, name: str, result: object, count: int) -> Values:
        if isinstance(result, Iterator):  # A generator's body has yet to run.
            result = self.limit.call(partial(list, islice(result, count + 1)))
        values = require_list(result, f"What {name} returns")
        if len(values) != count:
            raise WrongValue(f"{name} returned {len(values)} values for {count} completions")
        return [None if each is None else require_number(each, f"Each value of {name}") for each in values]

    def _arguments(self, episodes: list[Episode], step: int) -> dict[str, Any]:
        rows = [self.table.row(episode.scenario) for episode in episodes]
        columns = {column: [row.get(column) for row in rows] for row in rows for column in row}
        prompts = columns.pop("prompt")
        columns.pop("completion", None)
        replies = [
            last_reply(episode)
            if isinstance(prompt, str)
            else [{"role": "assistant", "content": last_reply(episode)}]
            for prompt, episode in zip(prompts, episodes, strict=True)
        ]
        return {
            **columns,
            "prompts": prompts,
            "completions": replies,
            "completion_ids": [list(episode.turns[-1].reply.token_ids) for episode in episodes],
            "trainer_state": SimpleNamespace(global_step=max(0, step - 1), max_steps=self.max_steps),
            "log_metric": lambda name, value: _record_column(episodes, name, [value] * len(episodes)),
            "log_extra": lambda column, values: _record_column(episodes, column, values),
        }


def _describe(name: str, error: BaseException) -> _Failure:
    if isinstance(error, WrongValue):
        return _Failure(f"{error}.")
    return _Failure(failure_report(name, error), isinstance(error, TimeLimitExceeded))


def _record_column(episodes: Sequence[Episode], name: str, values: Sequence[object]) -> None:
    for episode, value in zip(episodes, values, strict=False):
        try:
            episode.columns[str(name)] = require_number(value, name)
        except WrongValue:
            if value is not None:
                episode.add_note(str(name), str(value))


def _function_name(function: Any) -> str:
    inner = function.func if isinstance(function, partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
