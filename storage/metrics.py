"""Metric points."""

import math
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, select
from sqlalchemy.dialects.sqlite import insert

from rollboard.storage.schema import is_current, metric_names, metrics

Series = list[tuple[int, float]]


def add(connection: Connection, run: int, attempt: int, step: int, values: Mapping[str, float]) -> None:
    if not values:
        return
    connection.execute(insert(metric_names).on_conflict_do_nothing(), [{"name": name} for name in values])
    named = connection.execute(select(metric_names).where(metric_names.c.name.in_(values)))
    points = [
        {"run": run, "metric": metric, "step": step, "attempt": attempt, "value": values[name]}
        for metric, name in named
    ]
    connection.execute(insert(metrics).prefix_with("OR REPLACE"), points)


def read(connection: Connection, run: int, names: Collection[str] | None = None) -> dict[str, Series]:
    query = (
        select(metric_names.c.name, metrics.c.step, metrics.c.value)
        .join_from(metrics, metric_names)
        .where(metrics.c.run == run, is_current(metrics))
        .order_by(metrics.c.metric, metrics.c.step)
    )
    if names is not None:
        query = query.where(metric_names.c.name.in_(names))
    series: dict[str, Series] = {}
    for name, step, value in connection.execute(query):
        series.setdefault(name, []).append((step, math.nan if value is None else value))
    return dict(sorted(series.items()))
