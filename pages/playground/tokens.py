"""The token view: stored replies, each token coloured by its probability, its entropy or its change."""

import math
from html import escape

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import Run, StoredEpisode, is_episode_number
from rollboard.backend.schemas.tokens import MAX_EPISODES, ActionOdds, Token, TokenView, TurnTokens
from rollboard.pages.components import charts, linked
from rollboard.pages.components.navigation import link, render_link
from rollboard.pages.components.widgets import notice, title
from rollboard.pages.data.connection import client, fetch_cached

_COLOURINGS = {"change": "Change by training", "probability": "Probability", "entropy": "Entropy"}
_LEGENDS = {
    "change": "Green: likelier than under {against}. Red: less likely. Full colour is 20 times or more.",
    "probability": "The stronger the orange, the less likely the token was.",
    "entropy": "The stronger the purple, the more spread the choice was. Full colour is 3 nats or more.",
}
_FULL_CHANGE, _FULL_ENTROPY = math.log(20), 3.0
_KEPT_VIEWS = 8


def show() -> None:
    stored = [fetch_cached(Client.episode, each) for each in _linked_episodes()]
    run = fetch_cached(Client.run, stored[0].run_id)
    what = f"Episode {stored[0].id}" if len(stored) == 1 else f"{len(stored)} replies of one group"
    with st.container(horizontal=True, vertical_alignment="center"):
        title("Tokens", [what, run.name])
        link("episode", "Episode", "replay", id=str(stored[0].id))
        link("run", "Run", "monitoring", id=run.id)
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    view = _fetch(stored, run)
    with controls:
        names = list(dict.fromkeys(["base", *(each.name for each in run.checkpoints), view.policy]))
        _select("policy", "Figures of", names, view.policy)
        if view.against:
            _select(
                "against",
                "Against",
                [e for e in dict.fromkeys([*names, view.against]) if e != view.policy],
                view.against,
            )
        usable = [each for each in _COLOURINGS if view.against or each != "change"]
        colouring = _select("colour", "Colour by", usable, usable[0])
    lines = [
        _LEGENDS[colouring].format(against=view.against),
        "Grey tokens were forced by the constraint." * any(t.forced for e in view.turns for t in e.tokens),
        "Point at a token for its figures and its likeliest alternatives.",
        "These are not the weights of that step, which were not kept." * (stored[0].policy == "training"),
    ]
    st.html(f'<div class="rb-muted">{escape(" ".join(filter(None, lines)))}</div>')
    episodes = {each.id: each for each in stored}
    for turn in view.turns:
        st.html(_render_turn(turn, episodes[turn.episode], colouring, view))
    if view.turns_left_out:
        notice(
            "neutral", f"{view.turns_left_out} more turns are left out", "Open one episode to see more of it."
        )
    if run.checkpoints and len(stored) == 1:
        _follow([each for each in view.turns if each.actions])


def _linked_episodes() -> list[int]:
    given = st.query_params.get_all("episode")[:MAX_EPISODES]
    if not given or not all(map(is_episode_number, given)):
        raise NotFound("This link names no episode.")
    return list(map(int, given))


def _select(name: str, label: str, options: list[str], shown: str) -> str:
    """Draw a picker. The default depends on the episode, so every choice is in the link."""
    bound = linked.choice(name, options, shown)
    bound["on_change"] = lambda: st.query_params.update({name: st.session_state[bound["key"]]})
    labels = _COLOURINGS if name == "colour" else {}
    return str(st.selectbox(label, options, format_func=lambda one: labels.get(one, one), width=220, **bound))


def _fetch(stored: list[StoredEpisode], run: Run) -> TokenView:
    """Return the episodes' tokens. The runner computes them each time, so a session keeps the last few."""
    ids, policy, against = [each.id for each in stored], *map(st.query_params.get, ("policy", "against"))
    against = None if against == policy else against
    views: dict[str, TokenView] = st.session_state.setdefault("token-views", {})
    if (key := repr([ids, policy, against, run.checkpoints])) not in views:
        with st.spinner("Reading the replies with each policy", show_time=True):
            views[key] = client().tokens(ids, policy, against)
        if len(views) > _KEPT_VIEWS:
            del views[next(iter(views))]
    return views[key]


def _render_turn(turn: TurnTokens, stored: StoredEpisode, colouring: str, view: TokenView) -> str:
    facts = [f"Turn {turn.turn}", formatting.result_with_icon(stored)]
    facts += [] if stored.advantage is None else [f"advantage {stored.advantage:+.2f}"]
    replay = render_link(f"Episode {stored.id}", "episode", id=str(stored.id))
    tokens = "".join(_render_token(each, colouring, view) for each in turn.tokens)
    heading = f'<div class="rb-muted">{replay} · {escape(" · ".join(facts))}</div>'
    return (
        f'<section class="rb-group rb-tokens"><div>{heading}'
        f'<pre class="rb-asked">{escape(turn.asked)}</pre><pre class="rb-token-row">{tokens}</pre></div>'
        f"{_render_odds(turn.actions) if turn.actions else ''}</section>"
    )


def _render_token(token: Token, colouring: str, view: TokenView) -> str:
    text = escape(token.text).replace("\n", "\u21b5\n")
    if token.forced:
        return f'<span class="rb-token rb-forced" title="Forced by the constraint">{text}</span>'
    change = token.change or 0.0
    colour, strength = {
        "change": ("#0ca678" if change > 0 else "#e03131", abs(change) / _FULL_CHANGE),
        "probability": ("#f08c00", 1 - token.probability),
        "entropy": ("#7048e8", token.entropy / _FULL_ENTROPY),
    }[colouring]
    lines = [f"{_chance(token.probability)} under {view.policy}"]
    if token.log_probability_against is not None:
        lines.append(f"{_chance(math.exp(token.log_probability_against))} under {view.against}")
    lines += [f"Entropy {token.entropy:.2f} nats", "", "Likeliest:"]
    lines += [f"{_chance(each.probability):>7}  {each.text!r}" for each in token.alternatives]
    tint = charts.tint(colour, round(0.65 * min(1, strength), 3))
    return (
        f'<span class="rb-token" tabindex="0" style="background:{tint}">'
        f'{text}<span class="rb-tip" role="tooltip">{escape(chr(10).join(lines))}</span></span>'
    )


def _chance(probability: float) -> str:
    return f"{probability:.1%}" if probability >= 0.0005 else "<0.1%"


def _render_odds(odds: ActionOdds) -> str:
    rows = []
    for place, reply in enumerate(odds.replies):
        rows.append(f"<pre>{escape(reply)}</pre>")
        for (policy, chances), colour in zip(odds.probabilities.items(), charts.PALETTE, strict=False):
            chance = chances[place]
            bar = f'<div class="rb-bar" style="--tone:{colour}"><i style="width:{chance:.1%}"></i></div>'
            rows += [f'<span class="rb-muted">{escape(policy)}</span>', bar]
            rows += [f"<span>{escape(_chance(chance))}</span>"]
    return f'<div class="rb-odds">{"".join(rows)}</div>'


def _follow(turns: list[TurnTokens]) -> None:
    if not turns:
        return
    st.subheader("Across the run's checkpoints", anchor=False)
    chosen = _select("follow", "Turn to follow", ["none", *(str(each.turn) for each in turns)], "none")
    if chosen == "none":
        return
    followed: dict[object, ActionOdds] = st.session_state.setdefault("followed-turns", {})
    if (key := (turns[0].episode, chosen)) not in followed:
        try:
            with st.spinner("Reading the turn with each checkpoint", show_time=True):
                followed[key] = client().follow(turns[0].episode, int(chosen))
        except BadInput as error:
            notice("bad", "It cannot be followed", str(error))
            return
    st.html(_render_followed(followed[key]))


def _render_followed(odds: ActionOdds) -> str:
    def cell(chance: float) -> str:
        tint = charts.tint("#4263eb", round(0.6 * chance, 3))
        return f'<td style="background:{tint}">{escape(_chance(chance))}</td>'

    head = "".join(f"<th>{escape(name)}</th>" for name in odds.probabilities)
    rows = "".join(
        f"<tr><td><pre>{escape(reply)}</pre></td>{''.join(map(cell, chances))}</tr>"
        for reply, *chances in zip(odds.replies, *odds.probabilities.values(), strict=True)
    )
    return f'<div class="rb-followed"><table><tr><th>Legal reply</th>{head}</tr>{rows}</table></div>'
