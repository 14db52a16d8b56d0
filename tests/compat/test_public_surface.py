"""Compatibility of the public surface: a program written against a release keeps working."""

import re

from support.processes import REPOSITORY
from support.public_surface import current, pinned


def test_nothing_released_has_gone_or_changed():
    assert sorted(pinned() - current()) == []


def test_whatever_is_added_is_pinned_on_purpose():
    assert sorted(current() - pinned()) == [], "Run: python tests/support/public_surface.py"


def test_the_manual_lists_every_function_and_command():
    manual = "".join(each.read_text() for each in (REPOSITORY / "docs").glob("*.md"))
    listed = "\n".join(pinned())
    functions = re.findall(r"^python (?:\S+\.)?(\w+)\(\)$", listed, re.MULTILINE)
    commands = re.findall(r"^command (rollboard \w+)$", listed, re.MULTILINE)
    assert len(functions) > 40 and len(commands) > 30
    assert [name for name in functions if not re.search(rf"[`.]{name}[(`]", manual)] == []
    assert [name for name in commands if f"`{name}" not in manual] == []
