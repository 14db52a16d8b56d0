import math

from rollboard.backend.client.notebook.display import _charts


def test_a_chart_is_drawn_from_its_finite_points():
    drawn = _charts({"kl": [(1, math.nan), (2, 0.0), (3, math.inf), (4, 1.0)], "reward": [(1, math.nan)]})
    assert drawn.count("<svg") == 1
    assert 'points="42.0,130.0 288.0,24.0 ' in drawn
