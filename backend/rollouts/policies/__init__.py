"""Whatever turns a prompt into a reply."""
