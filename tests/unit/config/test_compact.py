"""The template filters that shorten a value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollboard.backend.config.compact import compact, sparse
from rollboard.backend.config.templates import InvalidTemplate, compile_template, render


@pytest.mark.parametrize(
    ("value", "short", "by_places"),
    [
        ([3.0, 4.5], "3 4.5", "2 zeros but 3 at 0; 4.5 at 1"),
        ([0.0, 0, 1.0, 0, 0, 0, 0, 1], "00100001", "8 zeros but 1 at 2 7"),
        ([[0, 0, 0], [0, 2, 0]], "\n000\n020", "2x3 zeros but 2 at 1,1"),
        ([[0, -1, 0], [10, 0, 0]], "\n0 -1 0\n10 0 0", "2x3 zeros but -1 at 0,1; 10 at 1,0"),
        ([0, 0], "0 0", "2 zeros"),
        *((value, text, text) for value, text in [([], "[]"), ([7.0], "[7]"), ("1.0 {{ x }}",) * 2]),
        ({"at": [1.0, True], "to": None}, *['{"at": [1, true], "to": null}'] * 2),
    ],
)
def test_the_text_that_stored_templates_rely_on(value, short, by_places):
    template = compile_template("<{{ observation.v | compact }}|{{ observation.v | sparse }}>")
    assert render(template, {"observation": {"v": value}}) == f"<{short}|{by_places}>"


VECTORS = st.lists(st.sampled_from([0, 1, 11, -1, 0.5]), max_size=9)


@given(st.lists(VECTORS | st.lists(VECTORS, max_size=3), max_size=40, unique_by=repr))
def test_different_values_stay_different(values):
    assert len(set(map(compact, values))) == len(set(map(sparse, values))) == len(values)


def test_a_missing_field_is_named():
    with pytest.raises(InvalidTemplate, match="no field 'v'"):
        render(compile_template("{{ observation.v | sparse }}"), {"observation": {}})
