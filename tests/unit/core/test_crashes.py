"""What is stored of a crash in a user's code."""

import pytest

from rollboard.backend.core.crashes import crash_report


def test_the_first_line_names_the_error_and_not_its_note_or_place():
    noted = ValueError("no such row")
    noted.add_note("while reading the table")
    assert crash_report("It", noted).splitlines()[0] == "It raised ValueError: no such row"
    with pytest.raises(SyntaxError) as raised:
        compile("x = (", "task.py", "exec")
    assert crash_report("It", raised.value).startswith("It raised SyntaxError: ")
