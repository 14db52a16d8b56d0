"""Reading datasets. It may load heavy libraries, so only child processes import it."""
