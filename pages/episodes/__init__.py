"""Reading stored episodes: one at a time, two side by side or by group, and forking or re-running them."""
