"""Prompt templates render observations, and cannot leave their sandbox."""

import pytest

from rollboard.backend.config.templates import InvalidTemplate, compile_template, render

OBSERVATION = {
    "items": ["key", 2],
    "board": [[0, 1], [1, 0]],
    "text": "{{ 7 * 7 }}",
    "many": list(range(400)),
    "none": None,
}


def render_source(source):
    return render(
        compile_template(source), {"observation": OBSERVATION, "reward": 0.5, "turn": 2, "max_turns": 9}
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ observation.items }} {{ observation.none }}", '["key", 2] null'),
        ("{{ observation.text }}", "{{ 7 * 7 }}"),
        (
            "{% for row in observation.board %}\n{{ loop.index }}: {{ row | join(' ') }}\n{% endfor %}",
            "1: 0 1\n2: 1 0",
        ),
        ("{{ max_turns - turn }} left{% if reward > 0 %}, +{{ reward * 2 }}{% endif %}", "7 left, +1.0"),
        ("{{ observation.gone | default('-') }} {{ observation.many[:2] | tojson }}", "- [0, 1]"),
        ("{% for name in observation.keys() if name < 'j' %}{{ name | upper }}{% endfor %}", "ITEMSBOARD"),
    ],
)
def test_templates_render_data(source, expected):
    assert render_source(source) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ observation.__class__ }}", "no field '__class__'"),
        ("{{ observation | attr('get') }}", "no filter attr"),
        ("{{ self }}", "no variable self"),
        ("{{ range(9) }}", "uses Call"),
        ("{{ observation.text.upper() }}", "uses Call"),
        ("{% include 'notes.txt' %}", "uses Include"),
        ("{% set a = 1 %}", "uses Assign"),
        ("{{ '%400000000d' is odd }}", "could not convert"),
        ("{{ observation.many" + " ~ observation.many" * 200 + " }}", "longer than"),
        ("{{ 9 ** 9 ** 9 }}", "uses Pow"),
        ("{{ 'a' * 10000000000 }}", "numbers only"),
        ("{{ '%999999999999d' % 1 }}", "numbers only"),
        ("{{ observation.many | join(observation.many | join) }}", "longer than"),
        ("{% for a in observation.many %}{{ observation.many }}{% endfor %}", "longer than"),
        (
            "{% for a in observation.many %}{% for b in observation.many %}{% endfor %}{% endfor %}",
            "loops run more",
        ),
        ("{% for a in [turn ~ turn] %}{% endfor %}", "a value that it builds"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "nested too deeply"),
        ("{{ 1 / (turn - 2) }}", "division by zero"),
        ("one\n{% if %}", "line 2"),
    ],
    ids=lambda value: value[:40],
)
def test_templates_stay_in_their_sandbox(source, cause):
    with pytest.raises(InvalidTemplate, match=cause):
        render_source(source)
