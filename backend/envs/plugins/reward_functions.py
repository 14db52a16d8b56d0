"""Call reward functions as TRL does: once for a batch, with the dataset's columns as keywords."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import MAX_REWARD
from rollboard.backend.envs.data.questions import last_reply
from rollboard.backend.envs.plugins.coroutines import await_if_needed
from rollboard.backend.envs.plugins.declarations import DatasetTask
from rollboard.backend.envs.plugins.rows import Table
from rollboard.backend.envs.task import Ungradable

Function = Callable[..., Any]


@dataclass(frozen=True)
class TrlGrader:
    """The `grade_batch` of a `DatasetTask`: it sets each episode's rewards and success in place.

    A function that fails leaves its episodes unscored, and never counts as 0.
    """

    functions: Mapping[str, tuple[Function, float]]  # With their weights.
    success: Function | None
    table: Table
    max_steps: int = 0

    @classmethod
    def from_declaration(cls, declared: DatasetTask, table: Table) -> "TrlGrader":
        given = declared.reward_funcs
        functions: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if not functions or not all(callable(each) and not hasattr(each, "forward") for each in functions):
            raise BadInput("reward_funcs: give one or more functions. Wrap a reward model in one.")
        weights = [1.0] * len(functions) if declared.reward_weights is None else declared.reward_weights
        if len(weights) != len(functions):
            raise BadInput(f"reward_weights: give {len(functions)}, one for each reward function.")
        named, seen = {}, Counter[str]()
        for function, weight in zip(functions, weights, strict=True):
            seen[name := _function_name(function)] += 1  # In TRL, two of one name would share a curve.
            named[name if seen[name] == 1 else f"{name}_{seen[name]}"] = (function, float(weight))
        return cls(named, declared.success, table)

    def __call__(self, episodes: Sequence[Episode], step: int) -> None:
        for name, (function, weight) in self.functions.items():
            for group in self._grade_cases(name, function, episodes, step):
                # None for a whole case means that the function does not apply. For a part, that it failed.
                applies = any(value is not None for _, value in group)
                for episode, value in group:
                    if value is not None:
                        episode.rewards[name] = weight * value
                    elif applies:
                        episode.mark_unscored("grader_error", f"{name} returned None for this reply.")
        for episode in episodes:
            if episode.error is None and not episode.rewards:
                episode.mark_unscored("grader_error", "Every reward function returned None.")
        if self.success is not None:
            for group in self._grade_cases("success", self.success, episodes, step):
                for episode, value in group:
                    episode.success = None if value is None else value > 0

    def _grade_cases(
        self, name: str, function: Function, episodes: Sequence[Episode], step: int
    ) -> list[list[tuple[Episode, float | None]]]:
        """Return each episode with the function's value for it, grouped by case.

        If the batch fails, each case is tried alone, so that one bad row costs only itself.
        """
        cases = defaultdict(list)
        for episode in episodes:
            if episode.error is None:
                cases[episode.scenario.seed].append(episode)
        call = partial(self._call, name, function, step)
        if len(cases) > 1:
            try:
                values = iter(call([episode for group in cases.values() for episode in group]))
                return [[(episode, next(values)) for episode in group] for group in cases.values()]
            except Ungradable:
                pass
        graded = []
        for group in cases.values():
            try:
                graded.append(list(zip(group, call(group), strict=True)))
            except Ungradable as error:
                for episode in group:
                    episode.mark_unscored("grader_error", str(error))
        return graded

    def _call(self, name: str, function: Function, step: int, episodes: list[Episode]) -> list[float | None]:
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
        kwargs = {
            **columns,
            "prompts": prompts,
            "completions": replies,
            "completion_ids": [list(episode.turns[-1].reply.token_ids) for episode in episodes],
            "trainer_state": SimpleNamespace(global_step=max(0, step - 1), max_steps=self.max_steps),
            "log_metric": lambda name, value: _record_column(episodes, name, [value] * len(episodes)),
            "log_extra": lambda column, values: _record_column(episodes, column, values),
        }
        try:
            values = [None if each is None else float(each) for each in await_if_needed(function(**kwargs))]
        except USER_ERRORS as error:
            raise Ungradable(crash_report(name, error)) from None
        if len(values) != len(episodes):
            raise Ungradable(f"{name} returned {len(values)} values for {len(episodes)} completions.")
        if any(each is not None and math.isnan(each) for each in values):
            raise Ungradable(f"{name} returned NaN.")
        return values


def _record_column(episodes: Sequence[Episode], name: str, values: Sequence[object]) -> None:
    for episode, value in zip(episodes, values, strict=False):
        if isinstance(value, int | float) and abs(value) <= MAX_REWARD:
            episode.columns[str(name)] = float(value)


def _function_name(function: Any) -> str:
    inner = function.func if isinstance(function, partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
