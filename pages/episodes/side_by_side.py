"""Two episodes aligned turn by turn, with their first differing action marked."""

from html import escape
from itertools import zip_longest

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.diffs import first_differing_turn
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.pages.components import conversation
from rollboard.pages.components.navigation import link, render_link
from rollboard.pages.components.widgets import load_linked_episode, notice, result_tone, title
from rollboard.pages.data.connection import fetch_cached
from rollboard.pages.episodes import forking

_CONTEXT_TURNS = 1  # Before the first difference. Earlier ones are folded away.


def show() -> None:
    a, b = load_linked_episode("a"), load_linked_episode("b")
    runs = {each: fetch_cached(Client.run, each) for each in {a.run_id, b.run_id}}
    first = first_differing_turn(a.episode, b.episode)
    with st.container(horizontal=True, vertical_alignment="center"):
        parting = "Every action is the same" if first is None else f"They part at turn {first}"
        title("Side by side", [f"{a.scenario}, seed {a.seed}", parting])
        if a.split == b.split == "held_out":
            link("compare", "Comparison", "compare_arrows", run=list(dict.fromkeys([a.run_id, b.run_id])))
        if b.split == "fork":
            forking.delete_button(b)
    if (a.scenario, a.seed) != (b.scenario, b.seed):
        notice("warning", "These are different cases", f"The second is {b.scenario}, seed {b.seed}.")
    elif a.opening != b.opening and b.split != "fork":
        notice("warning", "Their first prompts differ", "They may not have played the same case.")
    st.html(_render_row(_render_heading(a, runs[a.run_id].name), _render_heading(b, runs[b.run_id].name)))
    turns = zip_longest(
        *(conversation.render_turns(each.episode, each.policy) for each in (a, b)), fillvalue=""
    )
    rows = [_render_row(conversation.render_reset(a.episode), conversation.render_reset(b.episode))]
    rows += [_render_row(pair[0], pair[1], number == first) for number, pair in enumerate(turns, start=1)]
    folded = (first or 0) - _CONTEXT_TURNS
    if folded > 1:
        summary = f"The reset and {folded - 1} earlier turn{'s' * (folded > 2)} with the same actions"
        rows[:folded] = [
            f'<details class="rb-folded"><summary>{summary}</summary>{"".join(rows[:folded])}</details>'
        ]
    st.html("".join(rows))
    if b.split == "fork" and b.episode.stop_reason is None:
        with st.columns(2)[1].container(border=True):
            forking.show(b, runs[b.run_id], b.episode.last_fork_turn, beside=a.id)


def _render_heading(stored: StoredEpisode, run_name: str) -> str:
    who = f"Fork by {stored.policy}" if stored.split == "fork" else stored.policy
    result = "still open" if stored.episode.stop_reason is None else formatting.result_with_icon(stored)
    earned = stored.episode.error or f"Reward {formatting.reward_parts(stored)}"
    return (
        f'<div class="rb-notice rb-{result_tone(stored)}"><header><b>{escape(who)} · {result}</b>'
        f"{render_link('Replay or fork', 'episode', id=str(stored.id))}</header><div>{escape(earned)}</div>"
        f'<div class="rb-muted">Episode {stored.id} of {escape(run_name)}</div></div>'
    )


def _render_row(left: str, right: str, is_first_difference: bool = False) -> str:
    row = f'<div class="rb-pair"><div>{left}</div><div>{right}</div></div>'
    return f'<div class="rb-parting"><b>First differing action</b>{row}</div>' if is_first_difference else row
