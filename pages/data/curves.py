"""The curves that pages have fetched. After the first time, only new points are asked for."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.curves import NO_POINTS, Curve, RunCurves
from rollboard.backend.schemas.runs import Run
from rollboard.pages.data.cache import kept

_POINTS_KEPT = 4_000_000  # 64 MB.


class ScenarioCurves(NamedTuple):
    reward: Curve
    success_rate: Curve


@dataclass(frozen=True)
class _Held:
    names: frozenset[str]  # Those that were asked for. Some may have no point yet.
    found: RunCurves

    @property
    def points(self) -> int:
        return sum(len(curve.steps) for curve in self.found.curves.values())


class HeldCurves:
    def __init__(self, points_kept: int = _POINTS_KEPT) -> None:
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._points_kept, self._lock = points_kept, threading.Lock()

    def of(self, client: Client, run: Run, names: Collection[str]) -> RunCurves:
        """At least these curves, and at least as new as `run`."""
        with self._lock:
            held = self._held.get(run.id, _Held(frozenset(), RunCurves({}, run.cursor)))
            if held.names and held.found.cursor != run.cursor:
                (newer,) = client.curves([run.id], sorted(held.names), [held.found.cursor])
                held = _Held(held.names, held.found.updated(newer))
            if missing := set(names).intersection(run.metric_names) - held.names:
                (added,) = client.curves([run.id], sorted(missing))
                # The older cursor stands for both: a point that comes twice does no harm.
                found = replace(held.found, curves={**held.found.curves, **added.curves})
                held = _Held(held.names | missing, found if held.names else added)
            if not held.names:
                return held.found
            if held is not self._held.get(run.id):
                self._held[run.id] = held
                self._make_room(run.id)
            self._held.move_to_end(run.id)
            return held.found

    def _make_room(self, in_use: str) -> None:
        excess = sum(each.points for each in self._held.values()) - self._points_kept
        for run_id in [each for each in self._held if each != in_use]:
            if excess > 0:
                excess -= self._held.pop(run_id).points


curves_of = HeldCurves().of


@dataclass
class _HeldScenarios:
    newest_step: int = 0
    curves: Mapping[str, ScenarioCurves] = field(default_factory=dict)


def scenario_curves(client: Client, run_id: str, attempt: int, split: Split) -> Mapping[str, ScenarioCurves]:
    """For `shared`, which lets one call in at a time.

    The newest step is asked for again, since its episodes may come in several events.
    """
    held = kept(("scenarios", run_id, split), attempt, _HeldScenarios)
    newer = client.scenario_curves(run_id, split, held.newest_step)
    curves = dict(held.curves)
    for name, points in newer.items():
        rewards = Curve.of([(each.step, each.reward) for each in points])
        rates = Curve.of([(each.step, each.success_rate) for each in points if each.success_rate is not None])
        old = curves.get(name, ScenarioCurves(NO_POINTS, NO_POINTS))
        curves[name] = ScenarioCurves(old.reward.updated(rewards), old.success_rate.updated(rates))
    held.curves = dict(sorted(curves.items()))
    held.newest_step = max((points[-1].step for points in newer.values()), default=held.newest_step)
    return held.curves
