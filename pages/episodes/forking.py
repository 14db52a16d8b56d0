"""Playing stored episodes on the live environment again: to fork one, or to check that nothing changed."""

from collections import Counter
from functools import partial

import pandas as pd
import streamlit as st

from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.replay import MAX_RERUN_EPISODES, Rerun, sample_evenly
from rollboard.backend.schemas.runs import Run, StoredEpisode
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import Tone, notice, policy_choices, replay_table
from rollboard.pages.data.connection import client

_SPLITS: dict[Split, str] = {
    "held_out": "Held out",
    "validation": "Validation",
    "train": "Training",
    "inspector": "Saved by hand",
}
_RESULTS: dict[str, tuple[Tone, str]] = {
    "same": ("good", "The environment answers as it did"),
    "changed": ("bad", "The environment has changed"),
    "unchecked": ("warning", "It could not be checked"),
}


def show(stored: StoredEpisode, run: Run, turn: int, beside: int | None = None) -> None:
    """Draw the form that forks an episode, starting at `turn`.

    The new branch opens next to the episode whose id is `beside`, or else next to this one.
    """
    episode, last = stored.episode, stored.episode.last_fork_turn
    st.markdown(
        "**Fork**", help="Earlier turns are replayed on the live environment. Both branches are kept."
    )
    # With no bounds, since a box would quietly play its last valid value in place of the typed one.
    key = f"fork-turn-{stored.id}-{turn}"
    turn = st.number_input("At turn", value=min(max(turn, 1), last), step=1, key=key)
    earlier = episode.turns[min(max(turn, 1), len(episode.turns)) - 1].reply.text if episode.turns else ""
    with st.form(f"fork-{stored.id}", border=False):
        reply = st.text_area(
            "Play this reply",
            key=f"fork-reply-{stored.id}",
            help="As a policy would write it. Leave it empty to hand over at once.",
            placeholder=earlier[:300],
        )
        choices = policy_choices(run)
        policy = st.selectbox(
            "Then hand over to",
            list(choices),
            None,
            lambda each: choices.get(each, each),
            placeholder="Nobody: go on by hand",
            accept_new_options=True,
            key=f"fork-policy-{stored.id}",
        )
        endpoint = _ask_server(run, f"fork-endpoint-{stored.id}")
        if not st.form_submit_button("Fork", icon=":material/call_split:", type="primary", width="stretch"):
            return
    try:
        with st.spinner("Playing on the live environment", show_time=True):
            replies = [reply] if reply.strip() else []
            if not 1 <= turn <= last:
                raise BadInput(f"This episode can be forked at turn {f'1 to {last}' if last > 1 else '1'}.")
            fork = partial(client().fork, stored.id, turn, replies=replies, policy=policy, endpoint=endpoint)
            branch = submit_once((fork.args, fork.keywords), lambda _: fork())
        go_to("beside", a=str(beside or stored.id), b=str(branch.id))
    except BadInput as error:
        notice("bad", "It was not forked", str(error))


def delete_button(stored: StoredEpisode) -> None:
    """Draw the control that deletes a fork or a saved session."""
    with st.popover("Delete", icon=":material/delete:"):
        if st.button(f"Delete episode {stored.id} for good", type="primary"):
            submit_once(("delete", stored.id), lambda _: client().delete_episode(stored.id))
            if stored.forked_from is not None:
                go_to("episode", id=str(stored.forked_from.parent))
            go_to("run", id=stored.run_id)


def rerun_button(stored: StoredEpisode) -> None:
    """Draw a button that checks whether the environment still answers this episode's actions as it did."""
    explanation = "Sends this episode's actions to the live environment, and reports the first difference."
    if st.button("Check that it still replays", icon=":material/replay:", help=explanation, width="stretch"):
        for result in _rerun([stored.id], None):
            notice(*_RESULTS[result.result], formatting.describe_rerun(result))


def show_rerun_tab(run: Run) -> None:
    """Draw a run's Re-run tab, which checks an evenly spaced sample of its episodes."""
    st.caption(
        "Send stored actions to the live environment again, to see whether it still answers as it did."
    )
    with st.form(f"rerun-{run.id}", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        split = st.selectbox("Episodes to play", list(_SPLITS), format_func=_SPLITS.__getitem__, width=200)
        limit = st.number_input("At most", 1, MAX_RERUN_EPISODES, 100, width=140)
        endpoint = _ask_server(run, f"rerun-endpoint-{run.id}")
        is_clicked = st.form_submit_button("Re-run", type="primary", icon=":material/replay:")
    key = f"rerun-results-{run.id}"
    if is_clicked:
        if not (ids := [each.id for each in client().episodes(run.id, split)]):
            st.caption("This run has no such episodes.")
        st.session_state[key] = _rerun(sample_evenly(ids, limit), endpoint) if ids else []
    if results := st.session_state.get(key):
        _show_results(results)


def _ask_server(run: Run, key: str) -> str | None:
    if (server := run.own_spec.server if run.own_spec else None) is None:
        return None
    return st.text_input("Server, if it has moved", placeholder=server, key=key).strip() or None


def _rerun(episode_ids: list[int], endpoint: str | None) -> list[Rerun]:
    try:
        with st.spinner("Playing on the live environment", show_time=True):
            return client().rerun(episode_ids, endpoint=endpoint)
    except BadInput as error:
        notice(*_RESULTS["unchecked"], str(error))
        return []


def _show_results(results: list[Rerun]) -> None:
    counts = Counter(each.result for each in results)
    worst = next(each for each in ("changed", "unchecked", "same") if counts[each])
    summary = f"{counts['same']} the same, {counts['changed']} changed, {counts['unchecked']} not checked."
    notice(*_RESULTS[worst], f"Of {len(results)} episodes: {summary}")
    if others := [each for each in results if each.result != "same"]:
        rows = (
            {"Episode": e.episode, "Result": e.result, "First difference": formatting.describe_rerun(e)}
            for e in others
        )
        replay_table("reruns", pd.DataFrame(rows), [{None: each.episode} for each in others])
