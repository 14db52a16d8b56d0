"""The dashboard: one file a page, plus shared charts and widgets."""
