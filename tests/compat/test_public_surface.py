"""Compatibility of the public surface: a program written against a release keeps working."""

from support.public_surface import current, pinned


def test_nothing_released_has_gone_or_changed():
    assert sorted(pinned() - current()) == []


def test_whatever_is_added_is_pinned_on_purpose():
    assert sorted(current() - pinned()) == [], "Run: python tests/support/public_surface.py"
