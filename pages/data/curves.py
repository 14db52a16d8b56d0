"""A cache of runs' curves. After the first fetch, only new points are requested."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curve, RunCurves
from rollboard.backend.schemas.runs import Run
from rollboard.pages.data.cache import get_or_compute

_MAX_POINTS = 4_000_000  # 64 MB.


class ScenarioCurves(NamedTuple):
    """One scenario's mean reward and success rate, by step."""

    reward: Curve
    success_rate: Curve


@dataclass(frozen=True)
class _Entry:
    names: frozenset[str]  # The metrics that were asked for. Some may have no point yet.
    found: RunCurves

    @property
    def points(self) -> int:
        return sum(len(curve.steps) for curve in self.found.curves.values())


class CurveCache:
    """The curves fetched so far, by run. Past `max_points`, the least recently used runs are dropped."""

    def __init__(self, max_points: int = _MAX_POINTS) -> None:
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._max_points, self._lock = max_points, threading.Lock()

    def get(self, client: Client, run: Run, names: Collection[str]) -> RunCurves:
        """Return the run's curves: at least those in `names` that it has, and at least as new as `run`."""
        with self._lock:
            entry = self._entries.get(run.id, _Entry(frozenset(), RunCurves({}, run.cursor)))
            if entry.names and entry.found.cursor != run.cursor:
                (newer,) = client.curves([run.id], sorted(entry.names), [entry.found.cursor])
                entry = _Entry(entry.names, entry.found.updated(newer))
            if missing := set(names).intersection(run.metric_names) - entry.names:
                (added,) = client.curves([run.id], sorted(missing))
                # Keep the older cursor for old and new curves alike: fetching a point twice is harmless.
                found = replace(entry.found, curves={**entry.found.curves, **added.curves})
                entry = _Entry(entry.names | missing, found if entry.names else added)
            if not entry.names:
                return entry.found
            if entry is not self._entries.get(run.id):
                self._entries[run.id] = entry
                self._evict(run.id)
            self._entries.move_to_end(run.id)
            return entry.found

    def _evict(self, in_use: str) -> None:
        excess = sum(each.points for each in self._entries.values()) - self._max_points
        for run_id in [each for each in self._entries if each != in_use]:
            if excess > 0:
                excess -= self._entries.pop(run_id).points


load_curves = CurveCache().get


@dataclass
class _ScenarioEntry:
    newest_step: int = 0
    curves: Mapping[str, ScenarioCurves] = field(default_factory=dict)


def load_scenario_curves(
    client: Client, run_id: str, attempt: int, split: Split
) -> Mapping[str, ScenarioCurves]:
    """Return each scenario's curves in one split, fetching only the steps that are not cached.

    The newest cached step is fetched again, since its episodes may arrive in several events. This is not
    thread-safe: call it through `fetch_cached`, which lets one call in at a time.
    """
    cached = get_or_compute(("scenarios", run_id, split), attempt, _ScenarioEntry)
    newer = client.scenario_curves(run_id, split, cached.newest_step)
    curves = dict(cached.curves)
    for name, points in newer.items():
        rewards = Curve.of([(each.step, each.reward) for each in points])
        rates = Curve.of([(each.step, each.success_rate) for each in points if each.success_rate is not None])
        old = curves.get(name, ScenarioCurves(EMPTY_CURVE, EMPTY_CURVE))
        curves[name] = ScenarioCurves(old.reward.updated(rewards), old.success_rate.updated(rates))
    cached.curves = dict(sorted(curves.items()))
    cached.newest_step = max((points[-1].step for points in newer.values()), default=cached.newest_step)
    return cached.curves
