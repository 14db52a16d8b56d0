"""Preparing metrics for charts: downsampling, outliers, gaps, smoothing and axes."""

import math

import numpy as np
import plotly.graph_objects as go
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollboard.backend.analysis import curves
from rollboard.backend.schemas.curves import Curve
from rollboard.pages.components import charts

CALM = [(step, 0.01 + 0.001 * (step % 7)) for step in range(1, 41)]


def chart(series, **options):
    """Draw a series as Plotly's own figure, which refuses any property that it does not know."""
    made = charts.line_chart(charts.step_lines({"kl": Curve.of(series)}), **options)
    return go.Figure(made.traces, made.layout)


@given(st.integers(0, 49_999), st.integers(0, 49_999), st.sampled_from([1e6, -3.0, math.nan, math.inf]))
def test_downsampling_keeps_spikes_and_holes(place, other, value):
    values = np.sin(np.arange(50_000.0))
    values[other], values[place] = 2, value
    kept = curves.downsample_indices(values, 90)
    assert len(kept) <= 90
    assert {0, 49_999, place} <= set(kept)


def test_a_kl_of_a_million_is_flagged_and_leaves_the_rest_readable():
    for smoothing in (0, 0.9):
        figure = chart([*CALM[:20], (21, 1e6), *CALM[21:]], smoothing=smoothing)
        low, high = figure.layout.yaxis.range
        assert 0 < low < 0.01 < 0.016 < high < 0.02
        assert max(figure.data[0].y[21:]) <= 0.016
        assert (figure.data[-1].x, figure.data[-1].text) == ((21,), (" 1e+06 ",))


@pytest.mark.parametrize(
    "values",
    [
        [0.1 * 1.1**step for step in range(40)],
        [0] * 20 + [50] * 20,
        [0, 0, 0, 1, 0],
        [1, 900],
        [0.01, 0.02] * 46 + [0.3, 0.5, 0.7, 0.95],
    ],
)
def test_a_rise_a_shift_or_a_small_blip_is_not_cut_off(values):
    assert curves.range_without_outliers([np.array(values, dtype=float)]) is None


def test_nan_is_a_flagged_gap_and_missing_steps_are_a_plain_one():
    figure = chart([*CALM[:5], (6, math.nan), *CALM[6:10], *CALM[20:]], smoothing=0.5)
    line, _, flag = figure.data
    assert [x for x, y in zip(line.x, line.y, strict=True) if y is None] == [6, 10.5]
    assert flag.x == (6,)
    assert None not in chart([(0, 1), (10, 2), (20, 3), (25, 4)]).data[0].y, (
        "a check every ten steps has no gaps"
    )
    assert chart([(1, math.nan)]).data[-1].x == (1,)


def test_smoothing_starts_at_the_first_value_and_a_range_does_not_change_it():
    assert curves.smooth(np.array([4.0, 1.0, np.nan, 1.0]), 0.5) == pytest.approx(
        [4, 2, np.nan, 10 / 7], nan_ok=True
    )
    whole, part = (chart(CALM, smoothing=0.8, window=window).data[0] for window in ((None, None), (11, 15)))
    assert (part.x, part.y) == (whole.x[10:15], whole.y[10:15])
    assert chart(CALM, window=(90, 10)).data[0].x == ()


def test_a_band_covers_only_the_steps_that_every_seed_has():
    runs = [curves.as_arrays(Curve.of(each)) for each in ([(1, 1), (2, 2), (3, 9)], [(1, 3), (2, 6)])]
    expected = [[1, 2, 3], [2, 4, np.nan], [1, 2, np.nan], [3, 6, np.nan]]
    np.testing.assert_array_equal(curves.seed_band(runs), expected)


def test_steps_are_placed_by_time_and_by_tokens():
    metrics = {"step_time": Curve.of([(1, 30), (2, 90)]), "num_tokens": Curve.of([(1, 500), (2, 1200)])}
    steps = np.array([0.0, 1, 2])
    assert curves.axis_positions(steps, metrics, "time").tolist() == [0, 0.5, 2]
    assert curves.axis_positions(steps, metrics, "tokens").tolist() == [0, 500, 1200]
    assert curves.axis_positions(steps, {}, "time") is None


def test_a_log_written_every_ten_steps_takes_the_time_of_all_its_steps():
    steps = np.array([10.0, 20, 30])
    timed = {"step_time": Curve.of([(10, 6), (20, 12), (30, 6)])}
    assert curves.axis_positions(steps, timed, "time").tolist() == [1, 3, 4]
    resumed = {"elapsed_seconds": Curve.of([(10, 60), (20, 180), (30, 60)])}
    assert curves.axis_positions(steps, resumed, "time").tolist() == [1, 3, 4]


def test_a_downsampled_chart_says_so_and_keeps_a_spike_a_nan_beside_a_gap_and_a_lone_point():
    series = {step: math.sin(step) for step in range(30_000)} | {7_001: 3.0, 20_005: math.nan}
    del series[20_001], series[20_002]
    lines = charts.step_lines({"kl": Curve.of(list(series.items()))})
    made = charts.line_chart(lines)
    assert made.is_thinned
    assert len(made.traces[0]["x"]) <= 400
    assert made.traces[0]["y"][made.traces[0]["x"].index(7_001)] == 3
    assert made.traces[-1]["x"] == [20_005]
    assert not charts.line_chart(lines, window=(7_000, 7_300)).is_thinned
    assert chart([*CALM[:10], CALM[15], *CALM[20:]]).data[1].x == (16,)
